"""The memory that a host's PEs share: lock-free stacks of blocks in one sparse file.

All zeros is a valid state, so no PE waits for another to set it up.
"""

cimport cython
from libc.errno cimport errno
from libc.string cimport memcpy
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap

from charmlike.runtime.platform.cpu cimport (
    compare_exchange,
    exchange,
    fetch_add,
    load_acquire,
    load_relaxed,
    store_relaxed,
)
from charmlike.runtime.platform.linux cimport discard_pages, move_pages, omit_from_core_dumps, populate_pages

import os
import resource
from time import monotonic
from weakref import WeakSet

from charmlike.runtime.errors import BacklogError, CharmlikeError

cdef enum:
    SEGMENT_CLASS = 0  # inbox segments, which are always freed with their marks cleared
    SMALLEST_CLASS = 1
    PAGE = 4096
    SECONDS_KEPT_WARM = 2

# A stack's word holds its top block's unit number, under a count of changes that exposes a stale read.
cdef uint64_t ONE_CHANGE = 1ULL << 32
cdef uint64_t UNIT_MASK = ONE_CHANGE - 1


cdef inline size_t round_up(size_t size, size_t step) noexcept:
    return (size + step - 1) & ~(step - 1)


cdef inline size_t capacity(uint32_t size_class) noexcept:
    return <size_t>UNIT << (size_class - 1) if size_class != SEGMENT_CLASS else UNIT


def address_space(limit):
    """Addresses cost nothing until touched, and a block can take 16 times the addresses of its contents."""
    span = 32 * limit
    for kind, share in ((resource.RLIMIT_AS, 4), (resource.RLIMIT_FSIZE, 1)):
        allowed = resource.getrlimit(kind)[0]
        if allowed != resource.RLIM_INFINITY:
            span = min(span, allowed // share)
    return span


@cython.final
cdef class Heap:
    """`limit` bounds the bytes in use. Each of `inboxes` gets a first segment and `front_size` bytes of its own."""

    def __cinit__(self, int fd, size_t limit, size_t inboxes, size_t front_size):
        self.limit = limit
        self.quota = limit // (4 * inboxes)
        self.kept = {}
        cdef size_t span = address_space(limit) & ~<size_t>(UNIT - 1)
        cdef size_t links_at = sizeof(HeapHeader) + inboxes * front_size
        self.first_segment = round_up(links_at + 8 * (span >> UNIT_BITS), UNIT)
        self.first_free = self.first_segment + inboxes * UNIT
        if span < self.first_free + 2 * inboxes * UNIT:
            raise CharmlikeError(
                f"{span} bytes of shared memory are too few for {inboxes} PEs; "
                "raise `ulimit -f`, `ulimit -v` or charm.options.message_memory"
            )
        os.ftruncate(fd, span)
        cdef void* mapping = mmap(NULL, span, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
        if mapping == MAP_FAILED:
            raise OSError(errno, f"cannot map {span} bytes for messages; lower charm.options.message_memory")
        omit_from_core_dumps(mapping, span)
        self.base = <char*>mapping
        self.span = span
        self.header = <HeapHeader*>self.base
        self.front = self.base + sizeof(HeapHeader)
        self.links = <uint64_t*>(self.base + links_at)
        heaps.add(self)

    def __dealloc__(self):
        if self.base != NULL and not self.kept_bytes:
            munmap(self.base, self.span)

    @property
    def committed(self):
        """Bytes that have pages, in use or waiting to be used again, over the whole host."""
        return load_relaxed(&self.header.committed)

    cdef Block* allocate(self, size_t size) except NULL:
        if size > self.limit:
            self.refuse(size)
        cdef uint32_t size_class = SMALLEST_CLASS
        while capacity(size_class) < size + LINE:
            size_class += 1
        cdef Block* block = self.take(size_class, size + LINE)
        block.size = size
        block.holders = 1
        return block

    cdef Block* allocate_segment(self) except NULL:
        return self.take(SEGMENT_CLASS, UNIT)

    cdef Block* take(self, uint32_t size_class, size_t size) except NULL:
        if self.detached:
            raise CharmlikeError("a forked child of a PE cannot send messages")
        cdef FreeStacks* stacks = &self.header.stacks[size_class]
        cdef Block* block = self.last_freed[size_class]
        self.last_freed[size_class] = NULL
        if block == NULL:
            block = self.pop(&stacks.warm)
        cdef uint64_t touched = block.touched if block != NULL else 0
        if size <= touched:
            return block

        size = round_up(size, PAGE)
        if not self.overdraws and load_relaxed(&self.header.committed) + size - touched > self.limit:
            if block != NULL:
                self.push(&stacks.warm, block)
            block, touched = NULL, 0
            self.share_last_freed()
            self.discard_older_than(<uint64_t>-1)
            if load_relaxed(&self.header.committed) + size > self.limit:
                self.refuse(size)
        if block == NULL:
            block = self.pop(&stacks.cold)
        if block == NULL:
            block = from_fresh_addresses(self, size_class)
        if block == NULL:
            block = from_larger_block(self, size_class)
        if block == NULL:
            join_free_blocks(self)
            block = from_larger_block(self, size_class)
        if block == NULL:
            raise BacklogError(
                f"no room for {size:,} bytes more: messages have used up the {self.span / 1e6:,.0f} MB of "
                "addresses that `ulimit -v`, `ulimit -f` and charm.options.message_memory allow"
            )
        fetch_add(&self.header.committed, size - touched)
        populate_pages(<char*>block + touched, size - touched)
        block.touched = size
        block.size_class = size_class
        return block

    cdef int check_room(self) except -1:
        if load_relaxed(&self.header.committed) > self.limit:
            self.share_last_freed()
            self.discard_older_than(<uint64_t>-1)
            if load_relaxed(&self.header.committed) > self.limit:
                self.refuse(UNIT)
        return 0

    cdef int refuse(self, size_t size) except -1:
        limit = "charm.options.message_memory" if self.span >= self.limit else "`ulimit -v` or `ulimit -f`"
        raise BacklogError(
            f"no room for {size / 1e6:,.1f} MB more: this host's undelivered messages hold {self.committed / 1e6:,.0f} "
            f"of the {min(self.limit, self.span) / 1e6:,.0f} MB allowed. Wait for the receivers, or raise {limit}"
        )

    cdef void release(self, Block* block) noexcept:
        cdef Block** place
        if self.detached:
            return
        # A sole holder has nobody to race with.
        if load_acquire(&block.holders) == 1 or fetch_add(&block.holders, -1) == 1:
            block.freed_in = load_relaxed(&self.header.epoch)
            # One block of each size stays here: this core has just read it, so writing it next costs least.
            if block.size_class != SEGMENT_CLASS and block.touched <= min(<size_t>FITS_IN_CACHE, self.quota // 4):
                place = &self.last_freed[block.size_class]
                block, place[0] = place[0], block
            if block != NULL:
                self.push(&self.header.stacks[block.size_class].warm, block)

    cdef void release_without_gil(self, Block* block) noexcept nogil:
        if fetch_add(&block.holders, -1) == 1:
            block.freed_in = load_relaxed(&self.header.epoch)
            self.push(&self.header.stacks[block.size_class].warm, block)

    cdef void share_last_freed(self) noexcept:
        cdef int size_class
        for size_class in range(CLASSES):
            if self.last_freed[size_class] != NULL:
                self.push(&self.header.stacks[size_class].warm, self.last_freed[size_class])
                self.last_freed[size_class] = NULL

    cdef void release_segment(self, Block* segment) noexcept:
        if not segment.touched:  # an inbox's first segment, which nobody allocated
            segment.touched = UNIT
            fetch_add(&self.header.committed, UNIT)
        segment.holders = 1
        self.release(segment)

    cdef bint keep(self, Block* block) except -1:
        """Let a message's receiver go on using a block as its own memory, if it may."""
        if load_acquire(&block.holders) != 1 or self.kept_bytes + block.touched > self.quota:
            return False
        self.kept[<size_t>block] = block.touched
        self.kept_bytes += block.touched
        block.holders = 2
        return True

    cdef void give_back(self, Block* block) noexcept:
        self.kept_bytes -= <size_t>self.kept.pop(<size_t>block)
        self.release(block)

    cdef Block* pop(self, uint64_t* stack) noexcept:
        cdef uint64_t seen = load_acquire(stack)
        while seen & UNIT_MASK:
            if compare_exchange(
                stack, &seen, (seen & ~UNIT_MASK) + ONE_CHANGE + load_relaxed(&self.links[seen & UNIT_MASK])
            ):
                return <Block*>(self.base + ((seen & UNIT_MASK) << UNIT_BITS))
        return NULL

    cdef void push(self, uint64_t* stack, Block* block) noexcept nogil:
        cdef uint64_t unit = (<char*>block - self.base) >> UNIT_BITS
        cdef uint64_t seen = load_relaxed(stack)
        while True:
            store_relaxed(&self.links[unit], seen & UNIT_MASK)
            if compare_exchange(stack, &seen, (seen & ~UNIT_MASK) + ONE_CHANGE + unit):
                return

    cpdef trim(self):
        """Give long-unused blocks back to the system. Of the PEs that call it in one second, one does the work."""
        cdef uint64_t second = <uint64_t>monotonic() + SECONDS_KEPT_WARM
        cdef uint64_t seen = load_relaxed(&self.header.epoch)
        self.share_last_freed()
        if seen < second and compare_exchange(&self.header.epoch, &seen, second):
            self.discard_older_than(second - SECONDS_KEPT_WARM)

    cdef int discard_older_than(self, uint64_t epoch) except -1:
        cdef int size_class
        cdef FreeStacks* stacks
        cdef Block* block
        for size_class in range(CLASSES):
            stacks = &self.header.stacks[size_class]
            recent = []
            block = self.pop(&stacks.warm)
            while block != NULL:
                if block.freed_in < epoch:
                    fetch_add(&self.header.committed, -block.touched)
                    discard_pages(block, capacity(size_class))
                    self.push(&stacks.cold, block)
                else:
                    recent.append(<size_t>block)
                block = self.pop(&stacks.warm)
            for address in reversed(recent):
                self.push(&stacks.warm, <Block*><size_t>address)
        return 0

    # A forked child must see kept blocks as they were at the fork, whatever either process does to them afterwards.
    # So the parent copies them beforehand, and the child moves the copies to the same addresses.

    def copy_for_child(self):
        cdef void* copy
        self.copies = {}
        for address, size in list(self.kept.items()):
            copy = mmap(NULL, round_up(size, UNIT), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
            if copy == MAP_FAILED:
                raise MemoryError("no memory for a forked child's copies of received arrays")
            memcpy(copy, <void*><size_t>address, size)
            self.copies[address] = <size_t>copy, round_up(size, UNIT)

    def drop_copies(self):
        for copy, size in self.copies.values():
            munmap(<void*><size_t>copy, size)

    def detach(self):
        self.detached = True
        for address, (copy, size) in self.copies.items():
            move_pages(<void*><size_t>copy, <void*><size_t>address, size)


cdef Block* from_fresh_addresses(Heap heap, uint32_t size_class) noexcept:
    cdef uint64_t top = load_relaxed(&heap.header.top)
    while heap.first_free + top + capacity(size_class) <= heap.span:
        if compare_exchange(&heap.header.top, &top, top + capacity(size_class)):
            return <Block*>(heap.base + heap.first_free + top)
    return NULL


cdef Block* from_larger_block(Heap heap, uint32_t wanted) noexcept:
    cdef int size_class
    cdef Block* block
    for size_class in range(max(<int>wanted, <int>SMALLEST_CLASS), CLASSES):
        block = heap.pop(&heap.header.stacks[size_class].cold)
        if block != NULL:
            cut_up(heap, <char*>block + capacity(wanted), capacity(size_class) - capacity(wanted))
            return block
    return NULL


cdef void cut_up(Heap heap, char* start, size_t size) noexcept:
    """Make free blocks, as large as can be, of addresses that have no pages."""
    cdef int size_class
    for size_class in range(SMALLEST_CLASS, CLASSES):
        if size & capacity(size_class):
            heap.push(&heap.header.stacks[size_class].cold, <Block*>start)
            start += capacity(size_class)


cdef int join_free_blocks(Heap heap) except -1:
    cdef size_t start, end
    heap.share_last_freed()
    heap.discard_older_than(<uint64_t>-1)
    for start, end in take_free_ranges(heap):
        cut_up(heap, heap.base + start, end - start)
    return 0


cdef list take_free_ranges(Heap heap):
    cdef size_t start, room = heap.span - heap.first_free
    cdef list ranges = [], pieces = [(heap.first_free + exchange(&heap.header.top, room), heap.span)]
    cdef Block* block
    cdef int size_class
    for size_class in range(CLASSES):
        block = heap.pop(&heap.header.stacks[size_class].cold)
        while block != NULL:
            start = <char*>block - heap.base
            pieces.append((start, start + capacity(size_class)))
            block = heap.pop(&heap.header.stacks[size_class].cold)
    for start, end in sorted(pieces):
        if ranges and ranges[len(ranges) - 1][1] == start:
            start = ranges.pop()[0]
        ranges.append((start, end))
    return ranges


cdef object heaps = WeakSet()

os.register_at_fork(
    before=lambda: [heap.copy_for_child() for heap in heaps],
    after_in_parent=lambda: [heap.drop_copies() for heap in heaps],
    after_in_child=lambda: [heap.detach() for heap in heaps],
)
