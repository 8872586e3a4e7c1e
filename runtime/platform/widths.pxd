from libc.stdint cimport uint64_t


# Each returns the value that was there before.
cdef extern from "widths.h" nogil:
    uint64_t load_sized(void* at, int size)
    uint64_t add_sized(void* at, int size, uint64_t value)
    uint64_t exchange_sized(void* at, int size, uint64_t value)
    uint64_t swap_sized_if(void* at, int size, uint64_t value, uint64_t expected)
    void fence_all()
