"""The interface of every transport, and the two forms that bytes take on their way through one."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.mem cimport PyMem_Free, PyMem_Malloc, PyMem_Realloc
from libc.string cimport memcpy

from charmlike.runtime.transport.heap cimport contents


cdef class Packet:
    """Outgoing bytes, with large buffers attached as blocks of the heap."""

    def __cinit__(self, Heap heap):
        self.heap = heap
        self.inline_buffer = <char*>PyMem_Malloc(INLINE_LIMIT)
        if self.inline_buffer == NULL:
            raise MemoryError
        self.clear()

    def __dealloc__(self):
        if self.heap is not None:
            self.clear()
        PyMem_Free(self.inline_buffer)
        PyMem_Free(self.blocks)

    cdef int grow(self, size_t size) except -1:
        cdef size_t used = self.cursor - self.start
        cdef size_t room = max(used + size + INLINE_LIMIT, min(4 * used, used + (256 << 20)))
        cdef Block* body = self.heap.allocate(room)
        memcpy(contents(body), self.start, used)
        if self.body != NULL:
            self.heap.release(self.body)
        self.body = body
        self.start = contents(body)
        self.cursor = self.start + used
        self.limit = self.start + room
        return 0

    cdef Block* attach(self, size_t size) except NULL:
        """Add a block for the caller to fill."""
        cdef void* longer
        if self.block_count == self.block_capacity:
            longer = PyMem_Realloc(self.blocks, (2 * self.block_capacity + 4) * sizeof(Block*))
            if longer == NULL:
                raise MemoryError
            self.blocks = <Block**>longer
            self.block_capacity = 2 * self.block_capacity + 4
        cdef Block* block = self.heap.allocate(size)
        self.blocks[self.block_count] = block
        self.block_count += 1
        self.attached_bytes += size
        return block

    cdef void drop_blocks(self, size_t kept) noexcept:
        while self.block_count > kept:
            self.block_count -= 1
            self.attached_bytes -= self.blocks[self.block_count].size
            self.heap.release(self.blocks[self.block_count])

    cdef int seal(self, size_t receivers) except -1:
        """Finish it for that many sends (at least one), each of which takes over one hold on every block."""
        cdef size_t number
        cdef uint64_t offset
        for number in range(self.block_count):
            offset = offset_of(self.heap, self.blocks[number])
            memcpy(reserve(self, 8), &offset, 8)
        for number in range(self.block_count):
            self.blocks[number].holders = receivers
        if self.body != NULL:
            self.body.holders = receivers
            self.body.size = self.cursor - self.start
        self.unsent = receivers
        return 0

    cdef void clear(self) noexcept:
        cdef size_t number
        if self.block_count or self.body != NULL:
            for _ in range(self.unsent):
                for number in range(self.block_count):
                    self.heap.release(self.blocks[number])
                if self.body != NULL:
                    self.heap.release(self.body)
            self.block_count = self.attached_bytes = 0
            self.body = NULL
        self.unsent = 1
        self.start = self.cursor = self.inline_buffer
        self.limit = self.start + INLINE_LIMIT


cdef Packet packet_of(Heap heap, frames):
    """A packet of the first frame, with the others attached."""
    cdef Packet packet = Packet(heap)
    cdef Py_buffer view
    for number, frame in enumerate(frames):
        PyObject_GetBuffer(frame, &view, PyBUF_SIMPLE)
        try:
            memcpy(contents(packet.attach(view.len)) if number else reserve(packet, view.len), view.buf, view.len)
        finally:
            PyBuffer_Release(&view)
    return packet


cdef class Envelope:
    """Received bytes and their blocks. They last until the transport's next `recycle`, unless moved to another."""

    def __cinit__(self, Heap heap):
        self.heap = heap

    def __dealloc__(self):
        if self.heap is not None:
            self.release()
        PyMem_Free(self.own_copy)

    cdef Block* block(self, size_t number) noexcept:
        cdef uint64_t offset
        memcpy(&offset, self.end + 8 * number, 8)
        return <Block*>(self.heap.base + offset)

    cdef int move_to(self, Envelope other) except -1:
        cdef size_t size = self.end - self.start
        other.start = self.start
        if self.body == NULL:
            other.start = other.own_copy = <char*>PyMem_Malloc(size + 8 * self.block_count)
            if other.start == NULL:
                raise MemoryError
            memcpy(other.start, self.start, size + 8 * self.block_count)
        other.end = other.start + size
        other.source = self.source
        other.block_count, self.block_count = self.block_count, 0
        other.body, self.body = self.body, NULL
        return 0

    cdef void release(self) noexcept:
        while self.block_count:
            self.block_count -= 1
            self.heap.release(self.block(self.block_count))
        if self.body != NULL:
            self.heap.release(self.body)
            self.body = NULL

    def frames(self):
        """Copies of the bytes and of each block."""
        cdef size_t number
        found = [PyBytes_FromStringAndSize(self.start, self.end - self.start)]
        for number in range(self.block_count):
            found.append(PyBytes_FromStringAndSize(contents(self.block(number)), self.block(number).size))
        return found


cdef class Transport:
    """Carries packets between PEs: each exactly once, in order from any one sender, never waiting for the receiver.

    Its methods need the GIL, apart from `pending`. Any thread may send.
    """

    cdef int send(self, Packet packet, int pe) except -1:
        """Deliver a sealed packet, and count down its `unsent`."""
        raise NotImplementedError

    cdef int receive(self, Envelope envelope) except -1:
        """Fill a released envelope with the next packet, or return 0."""
        raise NotImplementedError

    cdef bint pending(self) noexcept nogil:
        """Whether `receive` is worth calling."""
        return False

    cdef bint is_empty(self) noexcept:
        """Whether nothing is waiting for certain, not even behind a packet that is half written."""
        return False

    cpdef int recycle(self, bint idle) except -1:
        """Nothing received so far is in use. With `idle`, there is time for housework."""
        raise NotImplementedError

    cpdef int sleep(self, double seconds) except -1:
        """Return when a packet or a signal comes, or after that long; perhaps sooner."""
        raise NotImplementedError

    cpdef int alert(self, int pe) except -1:
        """Tell a PE that what was last sent to it should not wait its turn."""
        raise NotImplementedError

    cpdef bint alerted(self) noexcept:
        """Whether there was an alert since the last call."""
        return False

    def close(self):
        """See the last packets off. Nothing is sent or received afterwards."""

    def send_frames(self, pes, frames):
        """Send one packet to each of those PEs."""
        cdef Packet packet = packet_of(self.heap, frames)
        packet.seal(len(pes))
        for pe in pes:
            self.send(packet, pe)

    def receive_frames(self):
        """The next packet's source and frames, or None."""
        cdef Envelope envelope = Envelope(self.heap)
        if not self.receive(envelope):
            return None
        received = envelope.source, envelope.frames()
        envelope.release()
        self.recycle(False)
        return received
