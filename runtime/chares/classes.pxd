cimport cython
from libc.stdint cimport uint32_t, uint64_t

from charmlike.runtime.table cimport IdTable


@cython.final
cdef class Method:
    cdef readonly str name
    cdef readonly str label
    cdef uint32_t id
    cdef uint32_t activity  # 0 until it first runs
    cdef bint is_coro
    cdef readonly object condition
    cdef object test  # the condition's
    cdef Py_ssize_t fewest  # positional arguments, when there are no keywords
    cdef Py_ssize_t most
    cdef tuple positional
    cdef frozenset named
    cdef frozenset required
    cdef bint takes_any_keyword
    cdef tuple checked_keywords
    cdef Py_ssize_t checked_count
    cdef bint checked_in_order

    cdef int read_signature(self, object function, int skipped) except -1
    cdef bint check(self, Py_ssize_t count, tuple keywords) except -1


@cython.final
cdef class ChareClass:
    cdef readonly object cls
    cdef readonly uint64_t key
    cdef readonly str name
    cdef dict methods
    cdef IdTable by_id
    cdef Method constructor
    cdef bint has_constructor
    cdef Method migrated  # None unless the class has its own
    cdef object allocate
    cdef set told  # the PEs that have been sent the class

    cpdef int scan(self) except -1
    cpdef Method method(self, str name)
    cdef Method runnable(self, str name)


@cython.final
cdef class Classes:
    cdef object base
    cdef object new_id
    cdef dict by_class
    cdef IdTable by_key

    cpdef ChareClass describe(self, object cls)
    cpdef ChareClass adopt(self, object cls, uint64_t key)
    cdef ChareClass search(self, uint64_t key)


cpdef uint64_t name_hash(str name) except? 0
