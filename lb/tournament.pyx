"""The highest of some changing scores, overall or within a range, in logarithmic time."""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.math cimport INFINITY


cdef inline Entrant winner(Entrant one, Entrant other) noexcept:
    return other if other.score > one.score or (other.score == one.score and other.index < one.index) else one


@cython.final
cdef class Tournament:
    """Node k holds the winner of nodes 2k and 2k + 1; the leaves start at `size`. Scores start at minus infinity."""

    def __cinit__(self, Py_ssize_t size):
        cdef Py_ssize_t node
        self.size = size
        self.nodes = <Entrant*>PyMem_Malloc(2 * size * sizeof(Entrant))
        if self.nodes == NULL:
            raise MemoryError
        for node in range(size):
            self.nodes[size + node] = Entrant(-INFINITY, node)
        for node in range(size - 1, 0, -1):
            self.nodes[node] = winner(self.nodes[2 * node], self.nodes[2 * node + 1])

    def __dealloc__(self):
        PyMem_Free(self.nodes)

    cdef void set(self, Py_ssize_t index, double score) noexcept:
        cdef Py_ssize_t node = self.size + index
        cdef Entrant ahead = Entrant(score, index)
        self.nodes[node] = ahead
        while node > 1:
            ahead = winner(ahead, self.nodes[node ^ 1])
            node >>= 1
            if ahead.index != index and ahead.index == self.nodes[node].index:
                break
            self.nodes[node] = ahead

    cdef Py_ssize_t best(self) noexcept:
        return self.nodes[1].index

    cdef Py_ssize_t best_in(self, Py_ssize_t start, Py_ssize_t stop) noexcept:
        start += self.size
        stop += self.size
        cdef Entrant ahead = self.nodes[start]
        while start < stop:
            if start & 1:
                ahead = winner(ahead, self.nodes[start])
            if stop & 1:
                ahead = winner(ahead, self.nodes[stop - 1])
            start = (start + 1) >> 1
            stop >>= 1
        return ahead.index
