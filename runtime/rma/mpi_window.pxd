cimport cython
from libc.stdint cimport uintptr_t

ctypedef uintptr_t Handle  # an int in some MPIs and a pointer in others

# Elements at the origin, which are consecutive, or at the target, where `kind` may give them gaps.
cdef struct Elements:
    void* at
    int count
    Handle kind


cdef Handle layout(tuple strides, base, Py_ssize_t each) except? 0


@cython.final
cdef class MpiWindow:
    cdef object window
    cdef Handle handle
    cdef dict exposed

    cdef int put(self, Elements values, int rank, Elements target) except -1
    cdef int get(self, Elements out, int rank, Elements target) except -1
    cdef int update(self, Elements values, void* old, int rank, Elements target, Handle op) except -1
    cdef int swap_if(self, void* value, void* expected, void* old, int rank, Elements target) except -1
    cdef int flush(self, int rank) except -1
    cdef int flush_local(self, int rank) except -1
