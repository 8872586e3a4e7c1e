"""The scheduler as the runtime's Python parts see it: notices between PEs, and plain functions as tasks."""

cimport cython

from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.message cimport NOTICE, QUIET_NOTICE, Message, header_of
from charmlike.runtime.scheduler.tasks cimport Activation, Task

import operator
from contextlib import contextmanager


@cython.no_gc
cdef class Chore(Task):
    cdef object function

    cdef int run(self) except -1:
        self.function()
        return 0


@cython.no_gc
cdef class FunctionCall(Activation):
    cdef Scheduler scheduler
    cdef readonly object function
    cdef readonly tuple args
    cdef str name

    cdef int run(self) except -1:
        self.scheduler.call(self, "call", operator, (self.function, *self.args), None)
        return 0

    def describe(self):
        return self.name


cdef Chore chore_for(function):
    cdef Chore chore = Chore()
    chore.function = function
    return chore


@cython.final
cdef class Services(Handler):
    def __cinit__(self, Scheduler scheduler):
        self.scheduler = scheduler
        self.pe = scheduler.post.pe
        self.pes = scheduler.post.pes
        self.listeners = {}
        scheduler.mailbox.register(NOTICE, self)
        scheduler.mailbox.register(QUIET_NOTICE, self)

    def listen(self, *methods):
        """Let other PEs call these methods with `tell`. They must not wait."""
        for method in methods:
            self.listeners[method.__qualname__] = method

    def tell(self, pes, method, *args, bint quiet=False, bint urgent=False):
        """Call those PEs' counterparts of a method that was given to `listen`.

        A quiet notice is not activity, and may overtake other messages. If also urgent, it jumps the queue.
        """
        cdef Writer writer = self.scheduler.post.compose(QUIET_NOTICE if quiet else NOTICE, 0, 0)
        header_of(writer).count = 1
        writer.write_value((method.__qualname__, args))
        self.scheduler.post.send_to_each(writer, pes)
        if urgent:
            for pe in pes:
                self.scheduler.transport.alert(pe)

    cdef int handle(self, Message message) except -1:
        if message.header.count:  # an empty notice only wakes the scheduler
            name, args = message.read_value()
            self.listeners[name](*args)
        return 0

    def spawn(self, function, tuple args, str name, *, bint coroutine=False, delay=None):
        """Run a user's function, under that name in profiles and reports."""
        cdef FunctionCall call = FunctionCall()
        call.scheduler = self.scheduler
        call.function = function
        call.args = args
        call.name = name
        call.activity = self.scheduler.recorder.activity(name)
        call.may_suspend = coroutine
        if delay is None:
            self.scheduler.enqueue(call)
        else:
            self.scheduler.after(delay, call, False)
        return call

    def enqueue(self, Task task):
        self.scheduler.enqueue(task)

    @contextmanager
    def activity(self, str name):
        """Show a long piece of the runtime's own work under that name in the profile."""
        self.scheduler.recorder.start(self.scheduler.recorder.activity(name))
        try:
            yield
        finally:
            self.scheduler.recorder.stop()

    def soon(self, function):
        """Call one of the runtime's functions when the tasks that are ready have returned or suspended."""
        self.scheduler.enqueue(chore_for(function))

    def later(self, double seconds, function):
        """The same after a time, even in a pause, and without keeping the job alive."""
        chore = chore_for(function)
        chore.ignores_pause = True
        self.scheduler.after(seconds, chore, True)
