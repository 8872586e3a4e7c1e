"""A hash table from 64-bit ids to objects, for lookups that cannot afford to build a Python int."""

cimport cython
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from cpython.ref cimport Py_INCREF, Py_XDECREF

cdef enum:
    SMALLEST = 4


@cython.final
cdef class IdTable:
    """Unless `owning`, it holds no references, and each value must remove itself before it is freed."""

    def __cinit__(self, bint owning=True):
        self.owning = owning
        self.resize(SMALLEST)

    def __dealloc__(self):
        cdef size_t at
        if self.owning and self.entries != NULL:
            for at in range(self.mask + 1):
                Py_XDECREF(self.entries[at].value)
        PyMem_Free(self.entries)

    cdef int put(self, uint64_t key, object value) except -1:
        if 3 * self.count >= 2 * self.mask:
            self.resize(2 * (self.mask + 1))
        cdef Entry* entry = &self.entries[self.position(key)]
        cdef PyObject* replaced = entry.value
        entry.key = key
        entry.value = <PyObject*>value
        self.count += replaced == NULL
        if self.owning:
            Py_INCREF(value)
            Py_XDECREF(replaced)
        return 0

    cdef int remove(self, uint64_t key) except -1:
        cdef size_t gap = self.position(key)
        cdef PyObject* removed = self.entries[gap].value
        if removed == NULL:
            return 0
        # Close the gap with every later entry whose probe sequence crosses it.
        cdef size_t at = (gap + 1) & self.mask
        while self.entries[at].value != NULL:
            if (at - self.first_probe(self.entries[at].key)) & self.mask >= (at - gap) & self.mask:
                self.entries[gap] = self.entries[at]
                gap = at
            at = (at + 1) & self.mask
        self.entries[gap].value = NULL
        self.count -= 1
        if self.mask > 8192 and 16 * self.count < self.mask:
            self.resize((self.mask + 1) // 4)
        if self.owning:
            Py_XDECREF(removed)
        return 0

    cdef int resize(self, size_t capacity) except -1:
        cdef Entry* fresh = <Entry*>PyMem_Calloc(capacity, sizeof(Entry))
        if fresh == NULL:
            raise MemoryError
        cdef Entry* old = self.entries
        cdef size_t at, old_capacity = 0 if old == NULL else self.mask + 1
        self.entries = fresh
        self.mask = capacity - 1
        self.shift = 64
        self.salt = capacity
        while capacity > 1:
            capacity >>= 1
            self.shift -= 1
        for at in range(old_capacity):
            if old[at].value != NULL:
                self.entries[self.position(old[at].key)] = old[at]
        PyMem_Free(old)
        return 0

    cpdef list values(self):
        return [<object>entry.value for entry in self.entries[:self.mask + 1] if entry.value != NULL]

    cpdef list items(self):
        # Keys first: making the pairs can start a collection, whose finalizers may change the table.
        keys = [entry.key for entry in self.entries[:self.mask + 1] if entry.value != NULL]
        return list(zip(keys, self.values()))

    def __len__(self):
        return self.count

    # The keys are objects here, or Cython would pass them through a signed index.

    def __setitem__(self, object key, value):
        self.put(key, value)

    def __getitem__(self, object key):
        """The value, or None."""
        return self.get(key)

    def __delitem__(self, object key):
        self.remove(key)
