cimport cython
from libc.stdint cimport int32_t, uint64_t

from charmlike.runtime.chares.classes cimport Method
from charmlike.runtime.chares.collection cimport Collection
from charmlike.runtime.scheduler.tasks cimport Activation, Task


@cython.final
@cython.no_gc
cdef class Element:
    cdef public object chare
    cdef readonly Collection collection
    cdef readonly uint64_t slot
    cdef public uint64_t load  # clock ticks in its methods
    cdef public int32_t rank  # among this PE's seats in its collection's reductions, or -1 if not looked up
    cdef readonly int32_t active  # methods that have begun and not returned
    cdef public bint constructing
    cdef public bint destroyed
    cdef public bint counted  # by its collection's reductions; an inserted element is not until ckDoneInserting
    cdef public bint pinned
    cdef public bint indexless
    cdef public Task holding
    cdef public object pipes
    cdef public dict seats  # by team, the PE where it contributes, if it has moved away from there
    cdef public list unseated  # its contributions from before it was counted

    cpdef int embody(self, object chare, object proxy) except -1
    cdef object order_key(self, bint among_collections)


cdef class Tally:
    cdef int add(self, object key, object result, bint failed) except -1
    cdef int skip(self) except -1


@cython.final
@cython.no_gc
cdef class Call(Activation):
    cdef readonly Element element
    cdef readonly Method method
    cdef readonly tuple args
    cdef readonly tuple keywords
    cdef uint64_t reply
    cdef Tally tally
    cdef object key
    cdef bint relayed  # part of a broadcast, whose tally is on another PE
    cdef uint64_t serial

    cdef bint passes(self) except -1
    cdef int succeed(self, object result) except -1
    cdef int abandon(self) except -1


@cython.no_gc
cdef class Holding(Task):
    cdef int hold(self, Call call) except -1


cdef inline Element new_element(Collection collection, uint64_t slot):
    cdef Element element = Element.__new__(Element)
    element.collection = collection
    element.slot = slot
    element.rank = -1
    element.constructing = element.counted = True
    return element


cdef inline Call new_call(Element element, Method method):
    cdef Call call = Call.__new__(Call)
    call.element = element
    call.method = method
    return call


cpdef Element element_of(object chare)
