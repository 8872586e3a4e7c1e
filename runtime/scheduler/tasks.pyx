"""Work that is ready to run on this PE, now or at a set time."""

cimport cython

from heapq import heapify, heappop, heappush
from time import monotonic

from charmlike.runtime.errors import CharmlikeError


@cython.no_gc
cdef class Task:
    cdef int run(self) except -1:
        """Do the work. User code comes last in it, since that may suspend and keep the stack for long."""
        raise NotImplementedError

    cdef int fail(self, object error) except -1:
        """Pass on an exception that `run` raised. Raising it again gives it to the job."""
        raise error

    def describe(self):
        """Where an error in it happened, for a report."""
        return "the runtime"


@cython.no_gc
cdef class Activation(Task):
    """One run of a user's method or function. While it is suspended, queueing it again resumes it."""

    cdef void paused(self, uint64_t ticks) noexcept:
        """It has returned or suspended, after running for that long."""


@cython.final
cdef class ReadyQueue:
    """A task is in it once at most."""

    def __dealloc__(self):
        while not self.is_empty():
            self.pop()


@cython.final
cdef class Timer:
    pass


@cython.final
cdef class Timers:
    def __cinit__(self):
        self.heap = []

    cdef Timer add(self, double seconds, Task task, bint quiet):
        if seconds != seconds:
            raise CharmlikeError("a time to wait cannot be NaN")
        cdef Timer timer = Timer.__new__(Timer)
        timer.task = task
        timer.quiet = quiet
        self.serial += 1
        self.pending += not quiet
        heappush(self.heap, (monotonic() + seconds, self.serial, timer))
        return timer

    cdef int cancel(self, Timer timer) except -1:
        if timer.task is None:
            return 0
        timer.task = None
        self.pending -= not timer.quiet
        self.cancelled += 1
        if self.cancelled > 64 and 2 * self.cancelled > <size_t>len(self.heap):
            self.heap = [entry for entry in self.heap if (<Timer>entry[2]).task is not None]
            heapify(self.heap)
            self.cancelled = 0
        return 0

    def tasks(self):
        """Those that could wake the program."""
        timers = [entry[2] for entry in self.heap]
        return [(<Timer>timer).task for timer in timers if (<Timer>timer).task is not None and not (<Timer>timer).quiet]

    cdef double fire(self, ReadyQueue ready) except -1:
        """Queue the tasks that are due, and return the seconds until the next, or 1 if that is sooner."""
        cdef double wait = 1, now = monotonic() if self.heap else 0
        cdef Timer timer
        while self.heap:
            if <double>self.heap[0][0] > now:
                wait = min(wait, <double>self.heap[0][0] - now)
                break
            timer = heappop(self.heap)[2]
            if timer.task is None:
                self.cancelled -= 1
            else:
                ready.append(timer.task)
                timer.task = None
                self.pending -= not timer.quiet
                self.fired += not timer.quiet
        return wait
