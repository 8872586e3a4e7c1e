cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint32_t, uint64_t


@cython.no_gc
cdef class Task:
    cdef PyObject* following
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


cdef extern from *:
    Task take_reference "(void*)"(PyObject* task)


@cython.final
cdef class ReadyQueue:
    # It holds one reference to each task. Links that were references too would cost more than the rest of queueing.
    cdef PyObject* first
    cdef PyObject* last

    cdef inline bint is_empty(self) noexcept:
        return self.first == NULL

    cdef inline void append(self, Task task) noexcept:
        if task.queued:
            return
        task.queued = True
        task.following = NULL
        Py_INCREF(task)
        if self.first == NULL:
            self.first = <PyObject*>task
        else:
            (<Task>self.last).following = <PyObject*>task
        self.last = <PyObject*>task

    cdef inline void prepend(self, Task task) noexcept:
        if task.queued:
            return
        task.queued = True
        task.following = self.first
        Py_INCREF(task)
        if self.first == NULL:
            self.last = <PyObject*>task
        self.first = <PyObject*>task

    cdef inline Task pop(self):
        cdef PyObject* task = self.first
        self.first = (<Task>task).following
        (<Task>task).queued = False
        return take_reference(task)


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
