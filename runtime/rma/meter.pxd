cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.platform.cpu cimport ticks
from charmlike.runtime.profile.recorder cimport Recorder


@cython.final
cdef class Meter:
    cdef Recorder recorder
    cdef object services
    cdef uint64_t bytes
    cdef int countdown
    cdef int stride
    cdef uint64_t spun  # ticks of short waits in epochs that are not in the profile yet
    cdef int spins
    cdef bint will_publish
    cdef readonly object transfers
    cdef readonly object lock_waits
    cdef readonly object epoch_waits

    cdef int add_sample(self, uint64_t began) except -1
    cdef int credit_spins(self) except -1
    cdef int show_bytes(self) except -1
    cdef int publish_soon(self) except -1
    cdef int add(self, object phase, uint64_t began) except -1

    cdef inline uint64_t begin_small(self, size_t size) noexcept:
        """Count a short operation. Returns the clock if this one is to be timed, and else 0."""
        self.bytes += size
        self.countdown -= 1
        return ticks() if self.countdown <= 0 else 0

    cdef inline int end_small(self, uint64_t began) except -1:
        return self.add_sample(began) if began else 0

    cdef inline int add_spin(self, uint64_t began) except -1:
        self.spun += ticks() - began
        self.spins += 1
        return self.credit_spins() if self.spins == 64 or not self.will_publish else 0

    cdef inline int count(self, size_t size) except -1:
        """The bytes of an operation that is timed by its own phase."""
        self.bytes += size
        return self.show_bytes()
