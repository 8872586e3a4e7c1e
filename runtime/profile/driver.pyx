"""The scheduler's side of a Recorder, for Python code such as tests and benchmarks."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t

from charmlike.runtime.platform.cpu cimport ticks
from charmlike.runtime.profile.recorder cimport Recorder


@cython.final
cdef class Driver:
    cdef Recorder recorder

    def __cinit__(self, Recorder recorder not None):
        self.recorder = recorder

    def start(self, str name):
        self.recorder.start(self.recorder.activity(name))

    def resume(self, str name):
        self.recorder.resume(self.recorder.activity(name))

    def stop(self):
        return self.recorder.stop()

    def idle(self):
        self.recorder.idle()

    def wake(self):
        self.recorder.wake(ticks())

    def sent(self, size_t pe, size_t nbytes):
        if pe >= self.recorder.page.pes:
            raise ValueError(f"the job has no PE {pe}")
        self.recorder.sent(pe, nbytes)

    def received(self):
        self.recorder.received()

    @staticmethod
    def clock_readings(size_t count):
        """Only read the clock, which is the least that recording could cost."""
        cdef uint64_t last = 0
        for _ in range(count):
            last ^= ticks()
        return last

    def messages(self, str name, size_t count):
        """Record `count` empty methods that each send one message to this PE."""
        cdef Recorder recorder = self.recorder
        cdef uint32_t activity = recorder.activity(name)
        for _ in range(count):
            recorder.received()
            recorder.start(activity)
            recorder.sent(recorder.pe, 64)
            recorder.stop()
