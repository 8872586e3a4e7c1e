"""Packets between the PEs of one host.

Each PE has one inbox that all senders share: a queue of cache lines in a chain of segments, so it is never full.
A sender claims lines by advancing the inbox's tail, fills them, and marks the first. The receiver polls only that.
"""

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memcpy

from charmlike.runtime.platform.cpu cimport (
    compare_exchange,
    exchange,
    fetch_and,
    load_acquire,
    load_relaxed,
    prefetch_to_write,
    store_relaxed,
    store_release,
)
from charmlike.runtime.platform.linux cimport futex_wait, futex_wake, sched_yield
from charmlike.runtime.transport.base cimport PE_BITS, PE_MASK, Envelope, offset_of
from charmlike.runtime.transport.heap cimport UNIT, Heap, contents

from charmlike.runtime.errors import CharmlikeError

cdef enum:
    # The mark is a record's first word: two flags, the size, the source and the count of blocks.
    READY = 1
    JUMP = 2     # the rest of the word is where the queue goes on
    IN_BODY = 4  # the record holds only the offset of a block with the bytes
    SIZE_SHIFT = 3
    SIZE_MASK = (1 << 13) - 1
    SOURCE_SHIFT = 16
    BLOCKS_SHIFT = SOURCE_SHIFT + PE_BITS
    MARK = 8


cdef inline uint64_t origin(Heap heap, int inbox) noexcept nogil:
    """Where an inbox starts. Its tail counts from here, which makes zero its first value."""
    return heap.first_segment + <uint64_t>inbox * UNIT + LINE


cdef inline uint64_t record_size(size_t size) noexcept:
    return (MARK + size + LINE - 1) & ~<uint64_t>(LINE - 1)


cdef inline void clear_marks(char* base, uint64_t start, uint64_t end) noexcept:
    # Any line may start a record when the segment is used again.
    while start < end:
        store_relaxed(<uint64_t*>(base + start), 0)
        start += LINE


cdef class ShmTransport(Transport):
    """`fd` is a memfd that `neighbours`, the PEs of this host, all open with the same `limit`."""

    def __init__(self, int fd, int pe, int pes, neighbours, size_t limit):
        self.pe = pe
        self.pes = pes
        self.heap = Heap(fd, limit, len(neighbours), sizeof(Inbox))
        self.base = self.heap.base
        self.inboxes = <Inbox*>self.heap.front
        self.inbox_of = <int*>PyMem_Malloc(pes * sizeof(int))
        if self.inbox_of == NULL:
            raise MemoryError
        for other in range(pes):
            self.inbox_of[other] = -1
        for inbox, other in enumerate(neighbours):
            self.inbox_of[<int>other] = inbox
        self.mine = self.inbox_of[pe]
        self.head = self.swept = origin(self.heap, self.mine)
        self.passed = []

    def __dealloc__(self):
        PyMem_Free(self.inbox_of)

    cdef int send(self, Packet packet, int pe) except -1:
        return self.enqueue(packet, self.inbox_of[pe], self.pe)

    cdef int enqueue(self, Packet packet, int inbox, int source) except -1:
        if self.heap.detached:
            raise CharmlikeError("a forked child of a PE cannot send messages")
        cdef size_t size = packet.cursor - packet.start if packet.body == NULL else 8
        cdef uint64_t needed = record_size(size)
        cdef uint64_t first = origin(self.heap, inbox)
        cdef uint64_t* tail = &self.inboxes[inbox].tail
        cdef uint64_t at, onward, seen = load_relaxed(tail)
        while True:
            at = (seen & ~<uint64_t>ASLEEP) + first
            if (at & (UNIT - 1)) + needed < UNIT:  # a line always remains for the jump
                if compare_exchange(tail, &seen, at + needed - first):
                    break
                continue
            if self.spare_segment == NULL:
                self.spare_segment = self.heap.allocate_segment()
            onward = offset_of(self.heap, self.spare_segment) + LINE
            if compare_exchange(tail, &seen, onward + needed - first):
                self.spare_segment = NULL
                store_release(<uint64_t*>(self.base + at), onward | JUMP)
                at = onward
                break

        cdef char* record = self.base + at
        cdef uint64_t mark = (
            READY | size << SIZE_SHIFT | <uint64_t>source << SOURCE_SHIFT | packet.block_count << BLOCKS_SHIFT
        )
        if packet.body != NULL:
            mark |= IN_BODY
            (<uint64_t*>record)[1] = offset_of(self.heap, packet.body)
        else:
            # The polled line comes last, so that it changes hands once.
            if needed > LINE:
                memcpy(record + LINE, packet.start + LINE - MARK, size - (LINE - MARK))
            memcpy(record + MARK, packet.start, LINE - MARK)
        store_release(<uint64_t*>record, mark)
        packet.unsent -= 1
        if seen & ASLEEP:
            futex_wake(tail)
        # The next claim waits for earlier stores; have their lines here by then.
        prefetch_to_write(record + needed + 4 * LINE)
        return 0

    cdef int receive(self, Envelope envelope) except -1:
        cdef uint64_t mark = load_acquire(<uint64_t*>(self.base + self.head))
        if mark & JUMP:
            self.passed.append((self.swept, self.head + LINE))
            self.head = self.swept = mark - JUMP
            mark = load_acquire(<uint64_t*>(self.base + self.head))
        if not mark & READY:
            return 0
        cdef size_t size = mark >> SIZE_SHIFT & SIZE_MASK
        envelope.start = self.base + self.head + MARK
        self.head += record_size(size)
        if mark & IN_BODY:
            envelope.body = <Block*>(self.base + (<uint64_t*>envelope.start)[0])
            envelope.start = contents(envelope.body)
            size = envelope.body.size
        envelope.source = mark >> SOURCE_SHIFT & PE_MASK
        envelope.block_count = mark >> BLOCKS_SHIFT
        envelope.end = envelope.start + size - 8 * envelope.block_count
        return 1

    cdef bint pending(self) noexcept nogil:
        return load_relaxed(<uint64_t*>(self.base + self.head)) != 0

    cdef bint is_empty(self) noexcept:
        cdef uint64_t empty = self.head - origin(self.heap, self.mine)
        return load_relaxed(&self.inboxes[self.mine].tail) == empty and not self.pending()

    cpdef int recycle(self, bint idle) except -1:
        cdef uint64_t start, end
        while self.passed:
            start, end = self.passed.pop()
            clear_marks(self.base, start, end)
            self.heap.release_segment(<Block*>(self.base + (start & ~<uint64_t>(UNIT - 1))))
        if idle:
            clear_marks(self.base, self.swept, self.head)
            self.swept = self.head
        return 0

    cpdef int sleep(self, double seconds) except -1:
        with nogil:
            self.wait(seconds)
        return 0

    cdef void wait(self, double seconds) noexcept nogil:
        cdef uint64_t* tail = &self.inboxes[self.mine].tail
        cdef uint64_t empty = self.head - origin(self.heap, self.mine)
        if compare_exchange(tail, &empty, empty | ASLEEP):
            self.falling_asleep()
            futex_wait(tail, empty | ASLEEP, seconds)
            fetch_and(tail, ~<uint64_t>ASLEEP)
        elif not self.pending():
            sched_yield()  # a sender has claimed the next line and may need this core to fill it

    cdef void falling_asleep(self) noexcept nogil:
        """From here on, clearing ASLEEP and waking the futex cannot come too early."""

    cpdef int alert(self, int pe) except -1:
        store_release(&self.inboxes[self.inbox_of[pe]].alerted, 1)
        return 0

    cpdef bint alerted(self) noexcept:
        cdef uint64_t* flag = &self.inboxes[self.mine].alerted
        return load_relaxed(flag) and exchange(flag, 0)
