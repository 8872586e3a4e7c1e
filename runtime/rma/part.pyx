"""One member of a window, as the origins on one PE see it."""

cimport cython


@cython.final
cdef class Part:
    def __cinit__(self, Py_ssize_t rank, int pe, str name, Region region, Signals locks, Signals epochs):
        self.rank = rank
        self.pe = pe
        self.name = name
        self.region = region
        self.locks = locks
        self.epochs = epochs
        self.attached = {}
