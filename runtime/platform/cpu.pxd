from libc.stdint cimport int64_t, uint64_t


cdef extern from "cpu.h" nogil:
    uint64_t load_relaxed(uint64_t* word)
    uint64_t load_acquire(uint64_t* word)
    void store_relaxed(uint64_t* word, uint64_t value)
    void store_release(uint64_t* word, uint64_t value)
    void fence_acquire()
    void fence_release()

    # These four are sequentially consistent.
    uint64_t fetch_add(uint64_t* word, int64_t step)
    uint64_t fetch_and(uint64_t* word, uint64_t mask)
    uint64_t exchange(uint64_t* word, uint64_t value)
    bint compare_exchange(uint64_t* word, uint64_t* seen, uint64_t value)

    uint64_t ticks()
    void relax()
    void prefetch_to_write(void* line)
