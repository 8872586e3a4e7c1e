cimport cython

from charmlike.runtime.rma.region cimport Region


cdef enum:
    MOST_AXES = 64  # as in NumPy


@cython.final
@cython.no_gc
cdef class Selection:
    cdef readonly Py_ssize_t start
    cdef readonly Py_ssize_t count
    cdef int axes
    cdef Py_ssize_t extents[MOST_AXES]
    cdef Py_ssize_t steps[MOST_AXES]

    cdef void add_axis(self, Py_ssize_t extent, Py_ssize_t step) noexcept
    cdef bint is_like(self, object array) noexcept
    cdef void copy(self, char* memory, object array, bint inward) noexcept
    cdef void copy_along(
        self, int axis, char* chosen, char* other, Py_ssize_t* strides, Py_ssize_t width, bint inward
    ) noexcept nogil


cpdef Selection select(Region region, object offset, tuple shape)


cdef inline bint is_slicing(object offset) noexcept:
    return type(offset) is slice or isinstance(offset, tuple) or offset is Ellipsis
