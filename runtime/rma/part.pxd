cimport cython

from charmlike.runtime.rma.region cimport Region
from charmlike.runtime.rma.signals cimport Signals


cpdef enum:
    # A member's lock words. GATE is used in the first member only, and has a cache line to itself.
    REQUESTS = 0
    RELEASES = 1
    GATE = 16
    LOCK_WORDS = 32
    # A member's epoch words: the completions it has been told of, and from ROW on the posts of each other member.
    # A host's, for each barrier: arrivals, the times that all hosts have come, and from ROW on the rounds between them.
    COUNT = 0
    PASSED = 1
    ROW = 16
    BARRIER_WORDS = ROW + 32
    HOST_WORDS = 2 * BARRIER_WORDS
    HOST = -1  # stands for a rank, where the host's words are meant
    # An address in a dynamic window is an attachment's serial number, and below it an element's.
    ELEMENT_BITS = 36
    MOST_ATTACHED = 4096


@cython.final
cdef class Part:
    cdef readonly Py_ssize_t rank
    cdef readonly int pe
    cdef readonly str name
    cdef readonly Region region  # None in a dynamic window
    cdef readonly Signals locks
    cdef readonly Signals epochs  # None on another host
    cdef readonly dict attached
