cimport cython

from charmlike.runtime.scheduler.mailbox cimport Handler
from charmlike.runtime.scheduler.scheduler cimport Scheduler


@cython.final
cdef class Services(Handler):
    cdef readonly Scheduler scheduler
    cdef readonly int pe
    cdef readonly int pes
    cdef dict listeners
