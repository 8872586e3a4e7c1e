cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.collection cimport Collection, Directory
from charmlike.runtime.chares.element cimport Element
from charmlike.runtime.reductions.reducers cimport Combiner
from charmlike.runtime.reductions.team cimport Team
from charmlike.runtime.scheduler.mailbox cimport Handler
from charmlike.runtime.scheduler.message cimport Message, Post
from charmlike.runtime.table cimport IdTable


@cython.final
cdef class Teams(Handler):
    cdef Directory directory
    cdef Post post
    cdef readonly IdTable table
    cdef readonly dict of_sections
    cdef Py_ssize_t allowance  # how many more of those may be formed before the idle ones are disbanded
    cdef public object request_tidying

    cdef int contribute(
        self, Element element, object data, object reducer, object callback, object section, bint waits
    ) except -1
    cdef object checked_section(self, Element element, object proxy)
    cdef int submit(
        self, Element element, object value, Combiner reducer, object callback, object section, bint waits
    ) except -1
    cpdef Team of_collection(self, Collection collection)
    cpdef Team of_section(self, object section, int told_by=*)
    cdef Team form(self, uint64_t id, object owner, list parts, object pes)
    cdef int receive(self, Message message) except -1
    cdef int vacate(self, Collection collection, uint64_t slot) except -1
