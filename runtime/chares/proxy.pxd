cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.classes cimport Method
from charmlike.runtime.chares.collection cimport Collection
from charmlike.runtime.codec.writer cimport Encodable, Writer
from charmlike.runtime.scheduler.message cimport FLAG_A, FLAG_B, FLAG_C, FLAG_D


cdef enum:
    # Flags of calls and broadcasts.
    HAS_KEYWORDS = FLAG_A   # the last value names them
    HAS_NAME = FLAG_B       # the method's name comes first, as the sender could not check it
    RELAYED = FLAG_C        # of a call: it stands for a broadcast
    TO_SECTION = FLAG_C     # of a broadcast: the section comes before anything else
    WANTS_RESULTS = FLAG_D  # of a broadcast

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
cdef int write_arguments(Writer writer, PyObject** args, Py_ssize_t count, tuple keywords) except -1
