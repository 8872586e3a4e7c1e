cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.classes cimport Method
from charmlike.runtime.chares.collection cimport Collection
from charmlike.runtime.codec.writer cimport Encodable


cdef enum Reach:
    ONE
    WHOLE
    PART


@cython.final
@cython.no_gc
cdef class Proxy(Encodable):
    cdef Collection collection  # of a union, the first
    cdef uint64_t slot
    cdef object section
    cdef Reach reach


@cython.final
@cython.no_gc
cdef class RemoteMethod(Encodable):
    cdef void* vectorcall
    cdef Proxy proxy
    cdef Method method  # None if the class is not known here
    cdef str name


cdef inline Proxy element_proxy(Collection collection, uint64_t slot):
    cdef Proxy proxy = Proxy.__new__(Proxy)
    proxy.collection = collection
    proxy.slot = slot
    return proxy


cpdef Proxy whole_proxy(Collection collection)
cpdef Proxy section_proxy(object section)
cdef call_remote_methods_with(void* vectorcall)
