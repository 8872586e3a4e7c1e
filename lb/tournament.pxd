cdef struct Entrant:
    double score
    Py_ssize_t index


cdef class Tournament:
    cdef Entrant* nodes
    cdef Py_ssize_t size

    cdef void set(self, Py_ssize_t index, double score) noexcept
    cdef Py_ssize_t best(self) noexcept
    cdef Py_ssize_t best_in(self, Py_ssize_t start, Py_ssize_t stop) noexcept
