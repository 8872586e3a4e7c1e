"""The loop of a PE.

The loop has no stack of its own. It runs on whichever greenlet is free, and calls users' methods directly. Only when
one has to wait does it keep that greenlet, and the loop goes on in another. So a coroutine that never waits costs no
switch, and neither does one whose answer is the next thing to arrive.
"""

cimport cython
from cpython.contextvars cimport PyContext_CopyCurrent, PyContext_Enter, PyContext_Exit
from cpython.exc cimport PyErr_CheckSignals
from cpython.object cimport PyObject
from cpython.pythread cimport PyThread_get_thread_ident
from cpython.ref cimport Py_INCREF

from charmlike.runtime.platform.calling cimport PyObject_VectorcallMethod, call_with
from charmlike.runtime.platform.cpu cimport relax, ticks
from charmlike.runtime.platform.linux cimport sched_yield
from charmlike.runtime.scheduler.arenas cimport release_unused_arenas, reuse_arenas
from charmlike.runtime.scheduler.message cimport QUIET_NOTICE

from contextvars import copy_context

from greenlet import GreenletExit, getcurrent, greenlet

from charmlike.runtime.errors import CharmlikeError, NotThreadedError

cdef enum:
    SHARED_TURNS = 16

cdef double CHORE_PERIOD = 1e-3
cdef double SPIN_WITH_GIL = 20e-6
cdef double LONGEST_SPIN = 2e-3  # being woken takes tens of microseconds, which is little beside a longer wait
cdef double SHORTEST_TURN = 2e-6, LONGEST_TURN = 200e-6
cdef double LONGEST_SLEEP = 1


@cython.final
cdef class Scheduler:
    """With `crowded`, there are more PEs than cores, and an idle one gives way instead of spinning."""

    def __cinit__(self, Post post, bint crowded):
        self.post = post
        self.transport = post.transport
        self.recorder = post.recorder
        self.ready = ReadyQueue()
        self.mailbox = Mailbox(post, self.ready)
        self.timers = Timers()
        self.frozen = []
        self.suspended = IdTable()
        self.spare_stacks = []
        self.measuring = True
        self.crowded = crowded
        self.longest_spin = LONGEST_SPIN
        self.ticks_per_second = self.recorder.ticks_per_second

    def run(self):
        """Work until stopped."""
        self.thread = PyThread_get_thread_ident()
        reuse_arenas()
        self.root = getcurrent()
        self.context = copy_context()
        # Every stack starts here. One started inside a suspending coroutine would sit on top of that one's depth.
        while not self.stopped:
            stack = greenlet(self.work)
            stack.gr_context = self.context
            stack.switch()
            del stack
        self.spare_stacks.clear()
        Py_INCREF(self)  # freeing a suspended coroutine would run its except and finally blocks

    def stop(self):
        """Run nothing more once the present method returns or suspends."""
        self.stopped = True
        if self.dozing:
            self.nudge()

    def work(self):
        cdef Task task = None
        cdef ReadyQueue ready = self.ready
        while not self.stopped:
            try:  # outside the loop, as entering it has a cost
                while True:
                    task = None
                    self.await_task()
                    if self.stopped:
                        break
                    task = ready.pop()
                    if task.stack is None:
                        task.run()
                        continue
                    self.spare_stacks.append(getcurrent().switch)
                    stack, task = task.stack, None
                    stack.switch()
                    stack = None
            except BaseException as error:
                if task is None and isinstance(error, GreenletExit):
                    return  # this stack was spare, and has been dropped
                self.recover(task, error)

    cdef int recover(self, Task task, object error) except -1:
        if task is None:
            self.on_error(error, None)
            return 0
        try:
            task.fail(error)
        except BaseException as unhandled:
            self.on_error(unhandled, task.describe())
        return 0

    cdef int await_task(self) except -1:
        """Handle messages until a task is ready or the scheduler is stopped."""
        while not self.stopped:
            if self.pauses:
                self.freeze()
            if not self.ready.is_empty():
                break
            # A message is taken even if a timer fired, so that neither can starve the other.
            if self.recorder.now >= self.next_chores:
                self.chores()
            if not self.mailbox.deliver_one() and self.ready.is_empty():
                self.idle()
        return 0

    def pause(self):
        """Go on handling messages, but hold back the tasks. Pauses nest."""
        self.pauses += 1

    def resume(self):
        cdef Task task
        self.pauses -= 1
        if not self.pauses:
            for task in reversed(self.frozen):
                task.queued = False
                self.ready.prepend(task)
            self.frozen = []
            if self.blocked is not None:
                self.ready.prepend(self.blocked)
                self.blocked = self.interrupted = None

    cdef int freeze(self) except -1:
        cdef Task task
        while not self.ready.is_empty() and not (<Task>self.ready.first).ignores_pause:
            task = self.ready.pop()
            task.queued = True
            self.frozen.append(task)
        return 0

    cdef int chores(self) except -1:
        cdef uint64_t now = self.recorder.now
        cdef double wait = self.timers.fire(self.ready)
        self.next_timer = now + <uint64_t>(wait * self.ticks_per_second)
        self.next_chores = min(self.next_timer, now + <uint64_t>(CHORE_PERIOD * self.ticks_per_second))
        self.mailbox.ledger.settle()
        if not self.nested:
            self.transport.recycle(False)
        if now >= self.next_tidy:
            self.next_tidy = now + <uint64_t>self.ticks_per_second
            self.transport.heap.trim()
            release_unused_arenas()
            unused = min(self.fewest_spare, len(self.spare_stacks))
            del self.spare_stacks[:unused // 2]
            self.fewest_spare = len(self.spare_stacks)
        return PyErr_CheckSignals()

    cdef int idle(self) except -1:
        if self.on_idle is not None:
            on_idle, self.on_idle = self.on_idle, None
            on_idle()
            return 0
        cdef Transport transport = self.transport
        if not self.nested:
            transport.recycle(True)
        self.recorder.idle()
        cdef uint64_t began = self.recorder.now, now = began
        cdef uint64_t until = min(self.next_chores, began + <uint64_t>(SPIN_WITH_GIL * self.ticks_per_second))
        if self.shared_turns:
            self.shared_turns -= 1
        elif not self.crowded:
            while not transport.pending() and now < until:
                relax()
                now = ticks()
        if now < self.next_timer and not transport.pending():
            try:
                now = self.doze(min(self.next_timer, began + self.patience))
            finally:
                self.dozing = self.nudged = False
            # Spin for as long as waits have lately been short.
            if now - began < self.longest_spin * self.ticks_per_second and transport.pending():
                self.patience = max(self.patience, 2 * (now - began))
            else:
                self.patience //= 8
        self.recorder.wake(now)
        return 0

    cdef uint64_t doze(self, uint64_t until) except 0:
        """Wait with other threads free to run: on the core until that time, then asleep. Returns the clock."""
        cdef Transport transport = self.transport
        cdef uint64_t now = ticks()
        self.dozing = True
        cdef uint64_t before = now
        with nogil:
            while not transport.pending() and now < until:
                before = now
                sched_yield()
                now = ticks()
        # An answer that came while another process briefly had this core may well be that process's.
        if transport.pending() and SHORTEST_TURN < (now - before) / self.ticks_per_second < LONGEST_TURN:
            self.shared_turns = SHARED_TURNS
        if transport.pending() or now >= self.next_timer:
            return now
        self.mailbox.ledger.settle()
        transport.sleep(min(LONGEST_SLEEP, (self.next_timer - now) / self.ticks_per_second))
        self.next_chores = 0
        return ticks()

    cdef int nudge(self) except -1:
        """End a doze, for another thread that has changed something."""
        if not self.nudged:
            self.nudged = True
            self.post.send(self.post.compose(QUIET_NOTICE, 0, 0), self.post.pe)
        return 0

    cdef Timer after(self, double seconds, Task task, bint quiet):
        timer = self.timers.add(seconds, task, quiet)
        self.next_chores = self.next_timer = 0
        if self.dozing:
            self.nudge()
        return timer

    cdef object call(self, Activation activation, object name, object first, tuple args, tuple keywords):
        """Run user code: the named method of `first`. The last of `args` are the values of `keywords`."""
        # Settings such as np.errstate must not leak to the methods that run while a coroutine waits.
        context = PyContext_CopyCurrent() if activation.may_suspend else None
        if context is not None:
            PyContext_Enter(context)
        self.enter(activation)
        try:
            return call_with(name, first, args, keywords, PyObject_VectorcallMethod)
        finally:
            self.leave(activation)
            if context is not None:
                PyContext_Exit(context)

    cdef void stop_clock(self, Activation activation) noexcept:
        cdef uint64_t load = self.recorder.stop() * self.measuring
        self.load += load
        activation.paused(load)

    cdef Activation waiter(self):
        """The running coroutine, which is about to wait."""
        if <unsigned long>PyThread_get_thread_ident() != self.thread:
            raise NotThreadedError("only a coroutine can wait; a thread of your own can send, but not wait")
        if self.running is None:
            raise NotThreadedError("only a coroutine can wait, and this code is not inside one")
        if not self.running.may_suspend:
            raise NotThreadedError(f"{self.running.describe()} has to wait here, so it needs the @coro decorator")
        return self.running

    cdef int suspend(self, object awaited) except -1:
        """Put the running coroutine, which `waiter` returned, aside until it is queued again."""
        cdef Activation me = self.running
        me.awaited = awaited
        self.stop_clock(me)
        self.leave_stack(me)
        me.awaited = None
        return 0

    cdef int leave_stack(self, Activation me) except -1:
        cdef Task task
        cdef Activation running = self.running
        self.running = None
        me.stack = getcurrent()
        self.suspended.put(<size_t><PyObject*>me, me)
        while True:
            try:
                self.await_task()
                break
            except BaseException as error:  # not the coroutine's, although it is on its stack
                self.on_error(error, None)
        if self.stopped:
            self.root.switch()
        if (<Task>self.ready.first).stack is not None:
            task = self.ready.pop()
            if task is not me:
                stack, task = task.stack, None
                stack.switch()
        elif self.spare_stacks:
            self.fewest_spare = min(self.fewest_spare, len(self.spare_stacks) - 1)
            self.spare_stacks.pop()()
        else:
            self.fewest_spare = 0
            self.root.switch()
        self.suspended.remove(<size_t><PyObject*>me)
        me.stack = None
        self.running = running
        if running is not None:
            self.recorder.resume(running.activity)
        return 0

    cdef Activation bookmark(self, str action):
        """Interrupt whatever is running, coroutine or not. Queueing the result goes back to it."""
        if not self.is_own_thread:
            raise CharmlikeError(f"a thread of your own cannot {action}")
        if self.running is not None:
            self.recorder.stop()
        return Activation()

    cdef int run_now(self, Task task) except -1:
        """Run one task, until it returns or suspends, in the middle of any other."""
        bookmark = self.bookmark("use a group whose constructor has not run yet")
        bookmark.ignores_pause = task.ignores_pause = True
        self.ready.prepend(bookmark)
        self.ready.prepend(task)
        self.nested += 1  # the message being read, if any, must stay where it is
        self.leave_stack(bookmark)
        self.nested -= 1
        task.ignores_pause = False
        return 0

    def block(self, str action, begin):
        """Call `begin(done)`, and run no other user code until `done()` has been called and every pause is over."""
        self.blocked, self.interrupted = self.bookmark(action), self.running
        self.pause()
        begin(self.resume)
        self.leave_stack(self.blocked)

    def check_may_wait(self):
        self.waiter()

    def sleep(self, double seconds):
        """Suspend the running coroutine for that long."""
        self.after(seconds, self.waiter(), False)
        self.suspend("a sleep to end")

    @property
    def is_own_thread(self):
        return <unsigned long>PyThread_get_thread_ident() == self.thread

    @property
    def in_coroutine(self):
        return self.running is not None and self.running.may_suspend and self.is_own_thread
