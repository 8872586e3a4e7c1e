cimport cython
from libc.stdint cimport uint32_t, uint64_t


@cython.no_gc
cdef class Task:
    cdef Task following
    cdef bint queued
    cdef bint ignores_pause
    cdef readonly object stack  # the greenlet of a suspended coroutine

    cdef int run(self) except -1
    cdef int fail(self, object error) except -1


@cython.no_gc
cdef class Activation(Task):
    cdef uint32_t activity
    cdef bint may_suspend
    cdef readonly object awaited

    cdef void paused(self, uint64_t ticks) noexcept


@cython.final
cdef class ReadyQueue:
    cdef Task first
    cdef Task last

    cdef inline void append(self, Task task) noexcept:
        if task.queued:
            return
        task.queued = True
        if self.first is None:
            self.first = task
        else:
            self.last.following = task
        self.last = task

    cdef inline void prepend(self, Task task) noexcept:
        if task.queued:
            return
        task.queued = True
        if self.first is None:
            self.last = task
        task.following = self.first
        self.first = task

    cdef inline Task pop(self):
        cdef Task task = self.first
        self.first = task.following
        if self.first is None:
            self.last = None
        task.following = None
        task.queued = False
        return task


@cython.final
cdef class Timer:
    cdef Task task
    cdef bint quiet


@cython.final
cdef class Timers:
    cdef list heap
    cdef uint64_t serial
    cdef size_t cancelled
    cdef readonly size_t pending  # those that could wake the program
    cdef readonly uint64_t fired

    cdef Timer add(self, double seconds, Task task, bint quiet)
    cdef int cancel(self, Timer timer) except -1
    cdef double fire(self, ReadyQueue ready) except -1
