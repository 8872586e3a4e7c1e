"""What windows add to a PE's profile: phases for transfers and for waits, and a counter of the bytes moved.

Reading the clock twice takes longer than a small operation on this host, so only a sample of those is timed.
"""

cimport cython

cdef enum:
    LONGEST_STRIDE = 251  # a prime, so that it does not keep meeting the same step of a loop

cdef double PUBLISHING_DELAY = 0.05

TRANSFERS = "window transfers"


@cython.final
cdef class Meter:
    def __cinit__(self, services):
        self.services = services
        self.recorder = services.scheduler.recorder
        self.transfers = self.recorder.phase(TRANSFERS)
        self.lock_waits = self.recorder.phase("window lock waits")
        self.epoch_waits = self.recorder.phase("window epoch waits")
        self.countdown = self.stride = 1

    cdef int add(self, object phase, uint64_t began) except -1:
        phase.credit((ticks() - began) / self.recorder.ticks_per_second, 1)
        return 0

    cdef int add_sample(self, uint64_t began) except -1:
        self.transfers.credit((ticks() - began) * self.stride / self.recorder.ticks_per_second, self.stride)
        self.countdown = self.stride = min(self.stride + 1, <int>LONGEST_STRIDE)
        return self.show_bytes()

    cdef int show_bytes(self) except -1:
        self.recorder.counter("window bytes", self.bytes)
        return self.publish_soon()

    cdef int credit_spins(self) except -1:
        self.epoch_waits.credit(self.spun / self.recorder.ticks_per_second, self.spins)
        self.spun = self.spins = 0
        return self.publish_soon()

    cdef int publish_soon(self) except -1:
        if not self.will_publish:
            self.will_publish = True
            self.services.later(PUBLISHING_DELAY, self.publish)
        return 0

    def publish(self):
        self.update_profile()
        self.will_publish = False

    def update_profile(self):
        """The next operation is timed, so that it asks for this again."""
        self.credit_spins()
        self.transfers.credit(0, self.stride - self.countdown)
        self.recorder.counter("window bytes", self.bytes)
        self.countdown = self.stride = 1
