from cpython.object cimport PyObject

from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.message cimport FLAG_A, FLAG_B, FLAG_C, FLAG_D


cdef enum:
    # Flags of calls and broadcasts.
    HAS_KEYWORDS = FLAG_A   # the last value names them
    HAS_NAME = FLAG_B       # the method's name comes first, as the sender could not check it
    RELAYED = FLAG_C        # of a call: it stands for a broadcast
    TO_SECTION = FLAG_C     # of a broadcast: the section comes before anything else
    WANTS_RESULTS = FLAG_D  # of a broadcast


cdef int write_arguments(Writer writer, PyObject** args, Py_ssize_t count, tuple keywords) except -1
