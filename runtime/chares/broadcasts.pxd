cimport cython

from charmlike.runtime.chares.classes cimport Method
from charmlike.runtime.chares.element cimport Call, Tally
from charmlike.runtime.scheduler.message cimport Message
from charmlike.runtime.scheduler.tasks cimport Task


@cython.final
@cython.no_gc
cdef class Sweep(Task):
    cdef list elements
    cdef Py_ssize_t position
    cdef Call last  # used again if nothing else refers to it
    cdef Method method  # None if the elements' classes differ
    cdef object method_key
    cdef tuple values
    cdef Message message  # kept if each element needs its own copy of the values
    cdef char* arguments
    cdef bint has_keywords
    cdef Tally tally
    cdef bint keyed
    cdef bint among_collections

    cdef int load(self, Message message) except -1
    cdef bint prepare(self, Call call) except -1
    cpdef Call next_call(self)
