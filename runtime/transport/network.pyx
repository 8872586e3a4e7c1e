"""The transport of a job that spans hosts: shared memory within each, and a wire between them.

The PE takes frames from the wire itself, between its methods, and unpacks them into its own inbox. What it has no time
for stays with the sender.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy
from posix.time cimport timespec

from charmlike.runtime.platform.cpu cimport fetch_add, load_relaxed
from charmlike.runtime.platform.linux cimport sched_yield
from charmlike.runtime.platform.threads cimport (
    MICROSECOND,
    MILLISECOND,
    POLLIN,
    SECOND,
    nanoseconds,
    pollfd,
    ppoll,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)
from charmlike.runtime.transport.base cimport Envelope, Packet, reserve
from charmlike.runtime.transport.courier cimport Courier
from charmlike.runtime.transport.heap cimport LINE, contents
from charmlike.runtime.transport.outbox cimport ALERT, FLAG_BITS, MORE, WORD, Outbox
from charmlike.runtime.transport.shm cimport ShmTransport
from charmlike.runtime.transport.wire cimport LOST, REPORTED, Frame, Wire, pause_after

import time

from charmlike.runtime.errors import CharmlikeError, LinkError

cdef enum:
    LOOK_AHEAD = 64 << 20  # how far past the next message an urgent one is noticed
    # A wire that has lately been still is polled rarely, which keeps messages within the host quick.
    LATELY = MILLISECOND
    RARELY = 10 * MICROSECOND
    # After so many messages in a row from the wire, an idle PE waits on it alone, that long at a time.
    STREAK = 8
    ROUND_TRIP = 250 * MICROSECOND
    # For a wire with nothing to sleep on.
    SHORTEST_NAP = 50 * MICROSECOND
    LONGEST_NAP = 4 * MILLISECOND
    TRANSFER_STALLED = 4 * MILLISECOND
    LONGEST_DEAFNESS = 25 * MILLISECOND  # to signals

# A PE that has crashed, or ended before it ever heard from this one, ends the job in that time with the true cause.
cdef int64_t TIME_TO_EXPLAIN = <int64_t>2500 * MILLISECOND


@cython.final
cdef class Arrival(Packet):
    """A packet that is being put together."""

    cdef bint begun
    cdef bint more  # whether another block is to come
    cdef char* target
    cdef size_t missing


@cython.final
cdef class NetworkTransport(ShmTransport):
    """`make_wire(heap)` joins the other PEs. `host_of(pe)` names a host in errors. It has to be closed."""

    cdef readonly Wire wire
    cdef Outbox outbox
    cdef Courier courier
    cdef object host_of
    cdef Frame frame  # what is left of it
    cdef dict unfinished
    cdef Arrival spare
    cdef size_t unread  # bytes from other hosts in the inbox
    cdef size_t streak  # messages from other hosts since the last from a neighbour
    cdef int64_t next_poll
    cdef bint closed

    def __init__(self, int fd, int pe, int pes, neighbours, size_t limit, make_wire, host_of):
        ShmTransport.__init__(self, fd, pe, pes, neighbours, limit)
        self.host_of = host_of
        self.unfinished = {}
        self.wire = make_wire(self.heap)
        self.outbox = Outbox(self.wire)
        self.courier = Courier(self.outbox)
        self.courier.start(&self.inboxes[self.mine].tail)

    cdef int send(self, Packet packet, int pe) except -1:
        if self.inbox_of[pe] >= 0:
            return self.enqueue(packet, self.inbox_of[pe], self.pe)
        # The holds meant for this receiver stay unsent, and go when the packet is cleared.
        return self.send_away(packet, pe)

    cpdef int alert(self, int pe) except -1:
        return ShmTransport.alert(self, pe) if self.inbox_of[pe] >= 0 else self.send_away(None, pe)

    cdef int send_away(self, Packet packet, int pe) except -1:
        if self.heap.detached:
            raise CharmlikeError("a forked child of a PE cannot send messages")
        if self.wire.accounts[pe].standing == REPORTED:
            raise self.loss(pe)
        return 0 if self.closed else self.outbox.send(packet, pe)

    cdef int receive(self, Envelope envelope) except -1:
        cdef size_t number
        while not ShmTransport.receive(self, envelope):
            self.outbox.turn += 1
            if not self.poll():
                return 0
            self.unpack()
        if self.inbox_of[envelope.source] < 0:
            self.unread -= LINE + (envelope.end - envelope.start)
            for number in range(envelope.block_count):
                self.unread -= envelope.block(number).size
            self.streak += 1
        elif envelope.source != self.pe:
            self.streak = 0
        return 1

    cdef bint pending(self) noexcept nogil:
        if ShmTransport.pending(self) or self.poll():
            return True
        if self.wire.arrival_fd < 0 or self.streak < STREAK or self.wire.still_for(nanoseconds()) > LATELY:
            return False
        # The next message is likely to come by the wire too, whose own thread may need this core to bring it.
        cdef pollfd arrival = pollfd(self.wire.arrival_fd, POLLIN, 0)
        cdef timespec limit = timespec(0, ROUND_TRIP)
        return ppoll(&arrival, 1, &limit, NULL) > 0 and self.poll()

    cdef bint poll(self) noexcept nogil:
        """Send what waits, and say whether there is a frame to unpack."""
        if self.closed or self.heap.detached:
            return False
        self.outbox.flush()
        if self.frame.size:
            return True
        cdef int64_t now = nanoseconds()
        if self.wire.still_for(now) > LATELY and now < self.next_poll:
            return False
        if self.wire.take(&self.frame):
            self.wire.note_movement()
            return True
        self.next_poll = nanoseconds() + RARELY
        return False

    cdef int unpack(self) except -1:
        """Each step allocates before it changes anything, so that a full heap loses nothing."""
        cdef int source = self.frame.source
        cdef Arrival arrival = self.unfinished.pop(source, None) if self.unfinished else None
        if arrival is None:
            arrival, self.spare = self.spare or Arrival(self.heap), None
        try:
            while self.frame.size:
                if self.spare_segment == NULL:
                    self.spare_segment = self.heap.allocate_segment()
                if not arrival.missing and not self.read_record(arrival):
                    continue
                self.read_contents(arrival)
                if arrival.missing:
                    self.wire.expect(source, arrival.target, arrival.missing)
                elif not arrival.more:
                    self.unread += LINE + (arrival.cursor - arrival.start) + arrival.attached_bytes
                    arrival.seal(1)
                    self.enqueue(arrival, self.mine, source)
                    arrival.clear()
                    arrival.begun = False
        finally:
            if arrival.begun:
                self.unfinished[source] = arrival
            else:
                self.spare = arrival
        return 0

    cdef int read_record(self, Arrival arrival) except -1:
        """Make room for a record's contents, or return 0 if it was an alert."""
        cdef uint64_t word
        memcpy(&word, self.frame.data, WORD)
        cdef size_t size = word >> FLAG_BITS
        if word & ALERT:
            ShmTransport.alert(self, self.pe)
        else:
            if not arrival.begun:
                arrival.target = reserve(arrival, size)
            else:
                if <size_t>(arrival.limit - arrival.cursor) < 8 * (arrival.block_count + 1):  # what sealing takes
                    arrival.grow(8 * (arrival.block_count + 1))
                arrival.target = contents(arrival.attach(size))
            arrival.begun, arrival.more, arrival.missing = True, word & MORE, size
        self.frame.data += WORD
        self.frame.size -= WORD
        return not word & ALERT

    cdef void read_contents(self, Arrival arrival) noexcept:
        cdef size_t size = min(arrival.missing, self.frame.size)
        if self.frame.data != arrival.target:
            memcpy(arrival.target, self.frame.data, size)
        arrival.target += size
        arrival.missing -= size
        self.frame.data += size
        self.frame.size -= size

    cpdef int recycle(self, bint idle) except -1:
        ShmTransport.recycle(self, idle)
        if not idle:  # the inbox may never run empty
            while self.poll() and self.unread < min(<size_t>LOOK_AHEAD, self.heap.quota):
                self.unpack()
            self.report_losses()
        return 0

    cpdef int sleep(self, double seconds) except -1:
        self.report_losses()
        self.next_poll = 0
        with nogil:
            if self.wire.arrival_fd < 0:
                self.nap(min(<int64_t>(seconds * SECOND), <int64_t>LONGEST_DEAFNESS))
            elif not self.pending():
                self.wait(seconds)
        self.next_poll = 0
        return 0

    cdef void nap(self, int64_t span) noexcept nogil:
        cdef int64_t still, now = nanoseconds(), until = now + span
        while now < until and not self.pending():
            still = self.wire.still_for(now)
            if still < TRANSFER_STALLED and (self.wire.expecting or self.outbox.has_work()):
                sched_yield()
            else:
                self.wait(min(until - now, pause_after(still, SHORTEST_NAP, LONGEST_NAP)) / <double>SECOND)
            now = nanoseconds()

    cdef void falling_asleep(self) noexcept nogil:
        if self.wire.arrival_fd >= 0 and not self.closed:
            self.courier.watch_for_arrival()

    cdef int report_losses(self) except -1:
        if not load_relaxed(&self.wire.losses) or self.heap.detached:
            return 0
        cdef int pe, lost = -1
        cdef int64_t long_ago = nanoseconds() - TIME_TO_EXPLAIN
        pthread_mutex_lock(&self.outbox.lock)
        for pe in range(self.pes):
            if self.wire.accounts[pe].standing == LOST and self.wire.accounts[pe].lost_at < long_ago:
                self.wire.accounts[pe].standing = REPORTED
                fetch_add(&self.wire.losses, -1)
                lost = pe
        pthread_mutex_unlock(&self.outbox.lock)
        if lost >= 0:
            raise self.loss(lost)
        return 0

    cdef object loss(self, int pe):
        other = "another host" if pe == self.pe else f"PE {pe} on host {self.host_of(pe)}"
        return LinkError(f"host {self.host_of(self.pe)} lost its connection with {other}: {self.wire.cause(pe)}")

    def close(self, double patience=2):
        """Wait until the others have taken what was sent, or have ended. What has not left by that time is dropped."""
        if self.closed or self.heap.detached:
            return
        self.closed = True
        self.wire.stop_receiving()
        cdef int64_t still, began = nanoseconds(), waited = 0, allowed = <int64_t>(patience * SECOND)
        try:
            while True:
                self.wire.take(&self.frame)
                if self.wire.may_close(self.outbox.settle(waited > allowed), waited > allowed):
                    break
                still = self.wire.still_for(began + waited)
                time.sleep(pause_after(still, SHORTEST_NAP, LONGEST_NAP) / <double>SECOND)
                PyErr_CheckSignals()
                waited = nanoseconds() - began
        finally:
            self.outbox.settle(True)
            self.courier.stop()
            self.wire.close()
