"""The wire on ZeroMQ.

Frames leave by one ROUTER socket, which connects to a PE when it first has something for it, and come in by another.
Receipts go back the way that frames came, so the outgoing socket is all that the courier needs to keep sending.
"""

cimport cython
from libc.errno cimport EINTR, errno
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcmp, memcpy, strlen

from charmlike.runtime.platform.cpu cimport fetch_add
from charmlike.runtime.platform.threads cimport SECOND, nanoseconds
from charmlike.runtime.transport.heap cimport Block, Heap
from charmlike.runtime.transport.libzmq cimport CONNECT_ROUTING_ID, DONTWAIT, SNDMORE, Library, Part
from charmlike.runtime.transport.wire cimport ENDED, LOST, Frame, Wire, c_function

import zmq
from zmq.backend.cython import _zmq
from zmq.utils import z85

cdef enum:
    PIECE = 120 << 10
    KEY_SIZE = 32
    LONGEST_ID = 8
    ZAP_REQUEST_ID = 1  # the places of parts in a request
    ZAP_MECHANISM = 5
    ZAP_KEY = 6

LARGEST_FRAME = PIECE + 1024

cdef uint64_t FAREWELL = <uint64_t>-1


cdef struct Label:  # starts a frame, and is the whole of a receipt
    uint32_t source
    uint32_t number
    uint64_t confirms  # what the receipt is to say; 0 if none is wanted


cdef struct Peer:
    const char* endpoint
    uint64_t route  # the outgoing connection's id; 0 without one
    uint32_t frames_sent
    uint16_t event  # that ended the connection
    uint32_t frames_taken
    bint gap
    char return_route[LONGEST_ID]
    size_t return_route_size


cdef Library lib
for _name, _place in (
    ("connect", <size_t>&lib.connect), ("disconnect", <size_t>&lib.disconnect), ("setsockopt", <size_t>&lib.setsockopt),
    ("send", <size_t>&lib.send), ("msg_init", <size_t>&lib.msg_init), ("msg_init_size", <size_t>&lib.msg_init_size),
    ("msg_send", <size_t>&lib.msg_send), ("msg_recv", <size_t>&lib.msg_recv), ("msg_more", <size_t>&lib.msg_more),
    ("msg_close", <size_t>&lib.msg_close), ("msg_data", <size_t>&lib.msg_data),
):
    (<void**><size_t>_place)[0] = c_function(_zmq, f"zmq_{_name}")


cdef int receive(void* socket, Part* part) noexcept nogil:
    """Its size, or -1 if there is none."""
    cdef int size = lib.msg_recv(part, socket, DONTWAIT)
    while size < 0 and errno == EINTR:
        size = lib.msg_recv(part, socket, DONTWAIT)
    return size


cdef bint send(void* socket, const void* data, size_t size, int flags) noexcept nogil:
    while lib.send(socket, data, size, flags | DONTWAIT) < 0:
        if errno != EINTR:
            return False
    return True


@cython.final
cdef class ZmqWire(Wire):
    """`endpoints` says where each PE listens. Past `connections_kept`, idle connections are closed."""

    cdef readonly object sockets
    cdef list endpoints
    cdef Peer* peers
    cdef char key[KEY_SIZE]
    cdef void* outgoing
    cdef void* incoming
    cdef void* monitor
    cdef void* gate
    cdef Part taken
    cdef Part scratch  # under the outbox's lock
    cdef readonly int connections
    cdef int connections_kept
    cdef uint64_t routes
    cdef int64_t pruned_at
    cdef bint discarding
    cdef bint gap

    def __init__(self, Heap heap, int pe, sockets, endpoints, int connections_kept=64):
        Wire.__init__(self, heap, pe, len(endpoints))
        self.piece = PIECE
        self.sockets = sockets
        self.connections_kept = connections_kept
        self.endpoints = [endpoint.encode() for endpoint in endpoints]
        self.peers = <Peer*>calloc(self.pes, sizeof(Peer))
        if self.peers == NULL:
            raise MemoryError
        for other in range(self.pes):
            self.peers[other].endpoint = <bytes>self.endpoints[other]
        cdef bytes key = z85.decode(sockets.public_key)
        memcpy(self.key, <char*>key, KEY_SIZE)
        self.outgoing = <void*><size_t>sockets.outgoing.underlying
        self.incoming = <void*><size_t>sockets.incoming.underlying
        self.monitor = <void*><size_t>sockets.monitor.underlying
        self.gate = <void*><size_t>sockets.gate.underlying
        self.arrival_fd = sockets.incoming.FD
        self.chore_fd = sockets.gate.FD
        lib.msg_init(&self.taken)
        lib.msg_init(&self.scratch)

    def __dealloc__(self):
        free(self.peers)

    cdef void put(self, int pe, Block* block, char* data, size_t size, bint bulk, bint receipt) noexcept nogil:
        cdef Peer* peer = &self.peers[pe]
        cdef Label label = Label(self.pe, peer.frames_sent, self.accounts[pe].sent if receipt else 0)
        cdef Part part
        peer.frames_sent += 1
        if not (peer.route or self.connect(peer)) or lib.msg_init_size(&part, sizeof(Label) + size) < 0:
            self.lose(pe)
            return
        memcpy(lib.msg_data(&part), &label, sizeof(Label))
        if size:
            memcpy(lib.msg_data(&part) + sizeof(Label), data, size)
        cdef bint going = send(self.outgoing, &peer.route, sizeof(peer.route), SNDMORE)
        while going and lib.msg_send(&part, self.outgoing, DONTWAIT) < 0:
            going = errno == EINTR
        if not going:
            lib.msg_close(&part)
            self.lose(pe)

    cdef bint connect(self, Peer* peer) noexcept nogil:
        self.routes += 1
        peer.route = self.routes << 8 | 1  # ids that start with a zero byte are ZeroMQ's own
        self.connections += 1
        lib.setsockopt(self.outgoing, CONNECT_ROUTING_ID, &peer.route, sizeof(peer.route))
        while lib.connect(self.outgoing, peer.endpoint) < 0:
            if errno != EINTR:
                return False
        return True

    cdef void disconnect(self, Peer* peer) noexcept nogil:
        if peer.route:
            while lib.disconnect(self.outgoing, peer.endpoint) < 0 and errno == EINTR:
                pass
            peer.route = 0
            self.connections -= 1

    cdef void collect(self) noexcept nogil:
        cdef Label label
        while receive(self.outgoing, &self.scratch) >= 0:
            if receive(self.outgoing, &self.scratch) != sizeof(Label):
                continue
            memcpy(&label, lib.msg_data(&self.scratch), sizeof(Label))
            if label.confirms != FAREWELL:
                self.accounts[label.source].confirmed = label.confirms
            else:
                if self.accounts[label.source].standing == LOST:
                    fetch_add(&self.losses, -1)
                self.accounts[label.source].standing = ENDED
                self.disconnect(&self.peers[label.source])
            self.note_movement()

    cdef void attend(self) noexcept nogil:
        cdef int pe
        while self.answer_knock():
            pass
        self.collect()
        self.read_events()
        if self.gap:
            for pe in range(self.pes):
                if self.peers[pe].gap:
                    self.lose(pe)
        if self.connections > self.connections_kept and nanoseconds() - self.pruned_at > SECOND // 2:
            self.prune()

    cdef bint answer_knock(self) noexcept nogil:
        """The ZAP handler: admit only a client that has proved that it holds the job's secret key."""
        cdef Part request_id
        cdef int size, id_size, place = ZAP_REQUEST_ID, proofs = 0
        if receive(self.gate, &self.scratch) < 0:
            return False
        lib.msg_init(&request_id)
        id_size = receive(self.gate, &request_id)
        while True:
            place += 1
            size = receive(self.gate, &self.scratch)
            if place == ZAP_MECHANISM and size == 5:
                proofs += memcmp(lib.msg_data(&self.scratch), b"CURVE", 5) == 0
            elif place == ZAP_KEY and size == KEY_SIZE:
                proofs += memcmp(lib.msg_data(&self.scratch), self.key, KEY_SIZE) == 0
            if size < 0 or not lib.msg_more(&self.scratch):
                break
        send(self.gate, b"1.0", 3, SNDMORE)
        send(self.gate, lib.msg_data(&request_id), max(id_size, 0), SNDMORE)
        send(self.gate, <const char*>b"200" if proofs == 2 else <const char*>b"400", 3, SNDMORE)
        send(self.gate, b"", 0, SNDMORE)  # the status in words,
        send(self.gate, b"", 0, SNDMORE)  # the user,
        send(self.gate, b"", 0, 0)        # and metadata
        lib.msg_close(&request_id)
        return True

    cdef void read_events(self) noexcept nogil:
        """Each says that a connection failed or ended. It is never made again, since frames may have gone with it."""
        cdef uint16_t event
        cdef int pe, size
        cdef Peer* peer
        while receive(self.monitor, &self.scratch) >= 0:
            memcpy(&event, lib.msg_data(&self.scratch), sizeof(event))
            size = receive(self.monitor, &self.scratch)
            for pe in range(self.pes):
                peer = &self.peers[pe]
                if peer.route and not peer.event and strlen(peer.endpoint) == <size_t>size:
                    if memcmp(peer.endpoint, lib.msg_data(&self.scratch), size) == 0:
                        peer.event = event
                        self.lose(pe)

    cdef void prune(self) noexcept nogil:
        """Close connections that have been idle since the last time, once all that they carried has been taken."""
        cdef int pe
        for pe in range(self.pes):
            if self.connections > self.connections_kept and self.peers[pe].route:
                if self.accounts[pe].sent_at < self.pruned_at and self.settle(pe):
                    self.disconnect(&self.peers[pe])
        self.pruned_at = nanoseconds()

    cdef bint take(self, Frame* frame) noexcept nogil:
        cdef char route[LONGEST_ID]
        cdef Label label
        cdef Peer* peer
        cdef int size, route_size
        while True:
            route_size = min(receive(self.incoming, &self.taken), <int>LONGEST_ID)
            if route_size < 0:
                return False
            memcpy(route, lib.msg_data(&self.taken), route_size)
            size = receive(self.incoming, &self.taken) - <int>sizeof(Label)
            if size < 0:
                continue
            memcpy(&label, lib.msg_data(&self.taken), sizeof(Label))
            if label.source >= <uint32_t>self.pes:
                continue
            peer = &self.peers[label.source]
            memcpy(peer.return_route, route, route_size)
            peer.return_route_size = route_size
            if self.discarding:
                continue
            if label.number != peer.frames_taken:
                self.gap = peer.gap = True
            else:
                peer.frames_taken += 1
                if label.confirms:
                    self.reply(peer, label.confirms)
                frame[0] = Frame(label.source, lib.msg_data(&self.taken) + sizeof(Label), size)
                return True

    cdef bint reply(self, Peer* peer, uint64_t confirms) noexcept nogil:
        cdef Label label = Label(self.pe, 0, confirms)
        if not send(self.incoming, peer.return_route, peer.return_route_size, SNDMORE):
            return False
        return send(self.incoming, &label, sizeof(Label), 0)

    cdef void stop_receiving(self) noexcept nogil:
        self.discarding = True

    def may_close(self, settled, late):
        # A socket forgets what it has not read from a connection that closes, so the other end must hang up first.
        cdef int pe, connected = 0
        for pe in range(self.pes):
            if self.peers[pe].return_route_size and self.reply(&self.peers[pe], FAREWELL):
                connected += 1
            else:
                self.peers[pe].return_route_size = 0
        return late or settled and not connected

    def cause(self, int pe):
        if self.peers[pe].gap:
            return "a message from it is missing"
        endpoint = self.endpoints[pe].decode()
        return {
            zmq.EVENT_CLOSED: f"nothing answers at {endpoint}; is a firewall in the way?",
            zmq.EVENT_HANDSHAKE_FAILED_AUTH: f"{endpoint} refused this job's key",
        }.get(self.peers[pe].event, f"the connection to {endpoint} broke")

    def close(self):
        lib.msg_close(&self.taken)
        lib.msg_close(&self.scratch)
        self.sockets.close()
