cimport cython
from libc.stdint cimport int32_t, uint8_t, uint64_t

from charmlike.runtime.chares.classes cimport Method
from charmlike.runtime.chares.collection cimport Collection
from charmlike.runtime.codec.writer cimport Encodable
from charmlike.runtime.scheduler.tasks cimport Activation, Task


@cython.final
@cython.no_gc
cdef class Element(Encodable):
    cdef public object chare
    cdef readonly Collection collection
    cdef readonly uint64_t slot
    cdef public Task holding
    cdef public object pipes
    cdef public dict seats  # by team, the PE where it contributes, if it has moved away from there
    cdef public list unseated  # its contributions from before it was counted
    cdef public list deferred  # calls that wait for it to move
    cdef public uint64_t load  # clock ticks in its methods since the last balancing round
    cdef float earlier_seconds
    cdef float size  # an estimate, in bytes
    cdef public int32_t rank  # among this PE's seats in its collection's reductions, or -1 if not looked up
    cdef public int32_t wish  # the PE that it is to move to, or -1
    cdef readonly int32_t active  # methods that have begun and not returned
    # Bytes, as there can be millions of elements.
    cdef public uint8_t constructing
    cdef public uint8_t destroyed
    cdef public uint8_t counted  # by its collection's reductions; an inserted element is not until ckDoneInserting
    cdef public uint8_t pinned
    cdef public uint8_t unmovable  # for so many more rounds, as it failed to pickle
    cdef public uint8_t indexless
    cdef public uint8_t uses_sync
    cdef public uint8_t at_sync

    cpdef int embody(self, object chare=*) except -1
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
    cdef public uint64_t reply
    cdef Tally tally
    cdef object key
    cdef public bint relayed  # part of a broadcast, whose tally is on another PE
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
    element.rank = element.wish = -1
    element.earlier_seconds = -1
    element.constructing = element.counted = True
    return element


cdef inline Call new_call(Element element, Method method):
    cdef Call call = Call.__new__(Call)
    call.element = element
    call.method = method
    return call


cpdef Element element_of(object chare)
cpdef set_traveller(Element element)
cpdef Element traveller()
