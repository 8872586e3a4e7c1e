"""Packets on their way to other hosts: a queue of batches and large buffers for each PE, all in the host's heap.

A lone packet leaves at once. One that closely follows another waits for company until its batch is full, the PE runs
out of work, or the courier comes by.
"""

cimport cython
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy
from posix.unistd cimport close

from charmlike.runtime.platform.cpu cimport fetch_add, store_relaxed
from charmlike.runtime.platform.threads cimport (
    MICROSECOND,
    eventfd_write,
    nanoseconds,
    pthread_mutex_init,
    pthread_mutex_lock,
    pthread_mutex_trylock,
    pthread_mutex_unlock,
)
from charmlike.runtime.transport.heap cimport contents
from charmlike.runtime.transport.wire cimport HEADROOM, LARGEST_BATCH

import os

cdef enum:
    CLOSELY = 30 * MICROSECOND
    FIRST_BATCH = 4000  # one page, so that a broadcast does not touch a full batch for every PE


cdef inline size_t text_size(Packet packet) noexcept:
    return packet.cursor - packet.start - 8 * packet.block_count


cdef inline size_t size_in_batch(Packet packet) noexcept:
    """More than any batch holds, if a part of it travels apart. None stands for an alert."""
    if packet is None:
        return WORD
    cdef size_t size = text_size(packet) + packet.attached_bytes
    return size + WORD * (1 + packet.block_count) if size <= LARGEST_IN_BATCH else LARGEST_BATCH + 1


cdef inline void splice(Chain* chain, Parcel* first, Parcel* last) noexcept nogil:
    if chain.last == NULL:
        chain.first = first
    else:
        chain.last.next = first
    chain.last = last


cdef Parcel* append(Chain* chain, Heap heap, Block* block, char* data) except NULL:
    """The parcel takes over a hold on the block."""
    cdef Parcel* parcel = <Parcel*>malloc(sizeof(Parcel))
    if parcel == NULL:
        heap.release(block)
        raise MemoryError
    parcel[0] = Parcel(NULL, block, data, 0, 0, False)
    splice(chain, parcel, parcel)
    return parcel


@cython.final
cdef class Outbox:
    def __cinit__(self, Wire wire):
        self.bell = -1
        self.heap = wire.heap
        self.wire = wire
        self.turn = 1
        pthread_mutex_init(&self.lock, NULL)
        self.queues = <Queue*>calloc(wire.pes, sizeof(Queue))
        self.waiting = <int*>calloc(wire.pes, sizeof(int))
        if self.queues == NULL or self.waiting == NULL:
            raise MemoryError
        self.bell = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)

    def __dealloc__(self):
        free(self.queues)
        free(self.waiting)
        close(self.bell)

    cdef int send(self, Packet packet, int pe) except -1:
        """Queue the whole of a packet or none of it. With None, an alert."""
        cdef Queue* queue = &self.queues[pe]
        cdef Chain fresh = Chain(NULL, NULL)
        pthread_mutex_lock(&self.lock)
        cdef bint streaming = queue.chain.last != NULL
        if streaming and size_in_batch(packet) <= queue.chain.last.room:
            self.write(&queue.chain, packet, True)
            if packet is not None:
                pthread_mutex_unlock(&self.lock)
                return 0
        else:
            # Allocating can run a finalizer that sends.
            pthread_mutex_unlock(&self.lock)
            try:
                self.write(&fresh, packet, streaming)
            except BaseException:
                self.discard(&fresh)
                raise
            pthread_mutex_lock(&self.lock)
            splice(&queue.chain, fresh.first, fresh.last)

        cdef bint follows = streaming or (
            queue.turn == self.turn and nanoseconds() - self.wire.accounts[pe].sent_at < CLOSELY
        )
        queue.turn = self.turn
        self.push(pe, packet is None or not follows)
        if streaming or self.wire.unfinished:
            self.wire.collect()
        if queue.chain.first != NULL and not queue.listed:
            queue.listed = True
            self.waiting[self.waiting_count] = pe
            store_relaxed(&self.waiting_count, self.waiting_count + 1)
        if self.has_work():
            self.left_at = nanoseconds()
            if self.courier_resting:
                self.courier_resting = False
                eventfd_write(self.bell, 1)
        pthread_mutex_unlock(&self.lock)
        return 0

    cdef int write(self, Chain* chain, Packet packet, bint streaming) except -1:
        if packet is None:
            return self.add(chain, NULL, NULL, 0, ALERT, streaming)
        cdef size_t number, count = packet.block_count
        cdef Block* block
        streaming |= count and FIRST_BATCH < size_in_batch(packet) <= LARGEST_BATCH
        self.add(chain, packet.body, packet.start, text_size(packet), MORE if count else 0, streaming)
        for number in range(count):
            block = packet.blocks[number]
            self.add(chain, block, contents(block), block.size, MORE if number + 1 < count else 0, streaming)
        return 0

    cdef int add(self, Chain* chain, Block* block, char* data, size_t size, int flags, bint streaming) except -1:
        """One record. Large contents are not copied: their block is held until they have left."""
        cdef bint apart = size > LARGEST_IN_BATCH
        cdef size_t room, needed = WORD if apart else WORD + size
        cdef Parcel* parcel = chain.last
        cdef Block* batch
        if parcel == NULL or parcel.room < needed:
            room = LARGEST_BATCH if (streaming or parcel != NULL) and not apart else max(needed, <size_t>FIRST_BATCH)
            batch = self.heap.allocate(HEADROOM + room)
            parcel = append(chain, self.heap, batch, contents(batch) + HEADROOM)
            parcel.room = room
        cdef uint64_t word = size << FLAG_BITS | flags
        memcpy(parcel.data + parcel.size, &word, WORD)
        if needed > WORD:
            memcpy(parcel.data + parcel.size + WORD, data, size)
        parcel.size += needed
        parcel.room -= needed
        if apart:
            fetch_add(&block.holders, 1)
            parcel = append(chain, self.heap, block, data)
            parcel.size = size
            parcel.bulk = True
        return 0

    cdef void discard(self, Chain* chain) noexcept nogil:
        while chain.first != NULL:
            self.drop_first(chain)

    cdef void drop_first(self, Chain* chain) noexcept nogil:
        cdef Parcel* parcel = chain.first
        chain.first = parcel.next
        if chain.first == NULL:
            chain.last = NULL
        self.heap.release_without_gil(parcel.block)
        free(parcel)

    cdef void push(self, int pe, bint everything) noexcept nogil:
        """Give the wire what it will take for one PE. Without `everything`, keep the batch that is still filling."""
        cdef Chain* chain = &self.queues[pe].chain
        cdef Parcel* parcel
        cdef size_t size
        while chain.first != NULL and (everything or chain.first != chain.last or chain.first.bulk):
            parcel = chain.first
            size = min(parcel.size, self.wire.piece)
            if not self.wire.offer(pe, parcel.block, parcel.data, size, parcel.bulk):
                return
            parcel.data += size
            parcel.size -= size
            if not parcel.size:
                self.drop_first(chain)

    cdef void push_all(self) noexcept nogil:
        cdef size_t number, kept = 0
        cdef int pe
        for number in range(self.waiting_count):
            pe = self.waiting[number]
            self.push(pe, True)
            self.queues[pe].listed = self.queues[pe].chain.first != NULL
            if self.queues[pe].listed:
                self.waiting[kept] = pe
                kept += 1
        store_relaxed(&self.waiting_count, kept)
        if self.has_work():
            self.wire.collect()

    cdef void flush(self) noexcept nogil:
        """For the PE, between its methods."""
        if self.has_work() and pthread_mutex_trylock(&self.lock) == 0:
            self.push_all()
            self.pushed_at = nanoseconds()
            pthread_mutex_unlock(&self.lock)

    cdef bint settle(self, bint give_up) noexcept nogil:
        """Whether everything has been taken. With `give_up`, what has not left yet never will."""
        cdef bint settled = True
        cdef int pe
        pthread_mutex_lock(&self.lock)
        self.push_all()
        self.wire.collect()
        for pe in range(self.wire.pes):
            if give_up:
                self.discard(&self.queues[pe].chain)
            settled &= self.queues[pe].chain.first == NULL and self.wire.settle(pe)
        pthread_mutex_unlock(&self.lock)
        return settled
