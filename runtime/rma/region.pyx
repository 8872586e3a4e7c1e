"""A run of exposed elements, as an origin reaches them: by address on its own host, and through a link elsewhere."""

cimport cython

from charmlike.runtime.reductions.reducers cimport SUM
from charmlike.runtime.rma.atomics cimport number_of
from charmlike.runtime.rma.ndarrays cimport data_of

from math import prod

from charmlike.runtime.errors import WindowBoundsError


@cython.final
cdef class Region:
    """`array` is the memory, if it is on this host."""

    def __cinit__(
        self, str name, dtype, tuple shape, array, Link link, Place place, size_t seal_address=0, uint64_t serial=0
    ):
        self.name = name
        self.dtype = dtype
        self.number = number_of(dtype)
        self.shape = shape
        self.size = prod(shape)
        self.array = array
        self.link = link
        self.place = place
        self.seal = <uint64_t*>seal_address
        self.serial = serial
        if array is not None:
            self.data = data_of(array)
            if link is None or not link.carries_all_atomics:
                self.atomic = self.data

    @property
    def has_direct_atomics(self):
        return self.atomic != NULL

    def add(self, Py_ssize_t at, uint64_t step):
        return self.update(at, SUM, step)

    cdef int refuse(self, object start, Py_ssize_t count) except -1:
        what = f"offset {start} is" if count == 1 else f"{count:,} elements from offset {start} are"
        raise WindowBoundsError(f"{what} out of bounds for {self.name}, which has {self.size:,}")
