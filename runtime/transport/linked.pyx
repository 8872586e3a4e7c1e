"""A transport for a job that spans hosts: shared memory within each, and a link between them."""

from cpython.bytes cimport PyBytes_FromStringAndSize

from charmlike.runtime.transport.base cimport Packet, packet_of
from charmlike.runtime.transport.heap cimport contents
from charmlike.runtime.transport.shm cimport ShmTransport


cdef class LinkedTransport(ShmTransport):
    """Gives packets for other hosts to `link.send(pe, frames)`. The link hands arrivals to `arrive`.

    An empty list of frames is an alert.
    """

    cdef object link

    def __init__(self, int fd, int pe, int pes, neighbours, size_t limit, link):
        ShmTransport.__init__(self, fd, pe, pes, neighbours, limit)
        self.link = link

    cdef int send(self, Packet packet, int pe) except -1:
        if self.inbox_of[pe] >= 0:
            return self.enqueue(packet, self.inbox_of[pe], self.pe)
        cdef size_t number
        frames = [PyBytes_FromStringAndSize(packet.start, packet.cursor - packet.start - 8 * packet.block_count)]
        for number in range(packet.block_count):
            frames.append(PyBytes_FromStringAndSize(contents(packet.blocks[number]), packet.blocks[number].size))
        self.link.send(pe, frames)
        # The holds meant for this receiver stay unsent, and go when the packet is cleared.
        return 0

    cpdef int alert(self, int pe) except -1:
        if self.inbox_of[pe] >= 0:
            return ShmTransport.alert(self, pe)
        self.link.send(pe, [])
        return 0

    def arrive(self, int source, frames):
        if not frames:
            self.alert(self.pe)
            return
        cdef Packet packet = packet_of(self.heap, frames)
        packet.seal(1)
        self.enqueue(packet, self.mine, source)
