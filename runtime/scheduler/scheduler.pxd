cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.profile.recorder cimport Recorder
from charmlike.runtime.scheduler.mailbox cimport Mailbox
from charmlike.runtime.scheduler.message cimport Post
from charmlike.runtime.scheduler.tasks cimport Activation, ReadyQueue, Task, Timer, Timers
from charmlike.runtime.table cimport IdTable
from charmlike.runtime.transport.base cimport Transport


@cython.final
cdef class Scheduler:
    cdef readonly Post post
    cdef readonly Mailbox mailbox
    cdef readonly Recorder recorder
    cdef readonly Timers timers
    cdef Transport transport
    cdef ReadyQueue ready
    cdef public list frozen  # the tasks that a pause holds back
    cdef readonly int pauses
    cdef Activation blocked
    cdef readonly Activation interrupted  # what called `block`
    cdef readonly Activation running
    cdef readonly IdTable suspended
    cdef readonly bint stopped
    cdef public bint measuring  # loads, for the balancer
    cdef public uint64_t load  # clock ticks in users' code
    cdef public object on_error
    cdef public object on_idle

    cdef unsigned long thread
    cdef object root
    cdef object context
    cdef list spare_stacks
    cdef Py_ssize_t fewest_spare
    cdef int nested

    cdef bint crowded
    cdef int shared_turns  # waits for which to give way at once, as spinning would only keep the sender off this core
    cdef public double longest_spin
    cdef bint dozing
    cdef bint nudged
    cdef double ticks_per_second
    cdef uint64_t patience
    cdef uint64_t next_chores
    cdef uint64_t next_timer
    cdef uint64_t next_tidy

    cdef int recover(self, Task task, object error) except -1
    cdef int await_task(self) except -1
    cdef int freeze(self) except -1
    cdef int chores(self) except -1
    cdef int idle(self) except -1
    cdef uint64_t doze(self, uint64_t until) except 0
    cdef int nudge(self) except -1
    cdef object call(self, Activation activation, object name, object first, tuple args, tuple keywords)
    cdef void stop_clock(self, Activation activation) noexcept
    cdef Activation waiter(self)
    cdef int suspend(self, object awaited) except -1
    cdef int leave_stack(self, Activation me) except -1
    cdef Activation bookmark(self, str action)
    cdef int run_now(self, Task task) except -1
    cdef Timer after(self, double seconds, Task task, bint quiet)

    cdef inline void enter(self, Activation activation) noexcept:
        self.running = activation
        self.recorder.start(activation.activity)

    cdef inline void leave(self, Activation activation) noexcept:
        self.stop_clock(activation)
        self.running = None

    cdef inline int enqueue(self, Task task) except -1:
        """Queue a task, from any thread."""
        self.ready.append(task)
        return self.nudge() if self.dozing else 0
