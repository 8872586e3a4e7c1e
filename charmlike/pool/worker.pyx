"""One PE's share of the pool: the batches that it knows of, and the shifts in which it runs their tasks.

A shift is short, and the next is asked for by a message to this same PE. So the PE's other messages get their turn,
and the job is not quiescent while there are tasks to run.
"""

cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from charmlike.pool.batch cimport (
    FOR_HOST,
    MAP,
    RESULTS,
    SINGLE,
    SUBMIT,
    Batch,
    Draft,
    Function,
    Functions,
    Plan,
    Publisher,
    open_batch,
    plan_of,
)
from charmlike.pool.claims cimport NOTHING, abandon, is_full
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.mailbox cimport Handler
from charmlike.runtime.scheduler.message cimport FLAG_C, FLAG_D, POOL, Message, Post, header_of
from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.scheduler.tasks cimport Activation
from charmlike.runtime.sync.futures cimport ENDS_LOAN, Future, Futures
from charmlike.runtime.transport.base cimport PE_MASK

import operator
from collections import deque

from charmlike.pool.batch import name_of
from charmlike.runtime.errors import ArgumentError
from charmlike.runtime.tracebacks import Raised

cdef enum:
    NEXT_SHIFT = FLAG_C
    FAILURE = FLAG_D

cdef double SHIFT_SECONDS = 250e-6


@cython.final
cdef class Backlog:
    """A PE's own innermost maps come first, so few coroutines wait. Then others' oldest, which are largest."""

    cdef list own  # a stack of depths, each with its batches
    cdef object others
    cdef Py_ssize_t tidy_at

    def __cinit__(self):
        self.own = []
        self.others = deque()

    cdef int add(self, Batch batch, bint is_own) except -1:
        cdef Batch other
        if is_own:
            if not self.own or self.own[len(self.own) - 1][0] != batch.plan.depth:
                self.own.append((batch.plan.depth, deque()))
            self.own[len(self.own) - 1][1].append(batch)
            return 0
        self.others.append(batch)
        if len(self.others) > self.tidy_at:
            self.others = deque([other for other in self.others if other.seat != NOTHING or not is_full(other.claims)])
            self.tidy_at = 2 * len(self.others) + 64
        return 0

    cdef Batch first(self):
        if self.own:
            return self.own[len(self.own) - 1][1][0]
        return self.others[0] if self.others else None

    cdef bint has_untaken_single(self) except -1:
        cdef Batch batch
        for batches in (self.others, *[batches for _, batches in self.own]):
            for batch in batches:
                if batch.plan.shape == SINGLE and not is_full(batch.claims):
                    return True
        return False

    cdef int drop_first(self) except -1:
        batches = self.own[len(self.own) - 1][1] if self.own else self.others
        batches.popleft()
        if self.own and not batches:
            self.own.pop()
        return 0


@cython.final
cdef class Worker(Handler):
    cdef Scheduler scheduler
    cdef Post post
    cdef Futures futures
    cdef Functions functions
    cdef Publisher publisher
    cdef Backlog backlog
    cdef bint shift_due
    cdef readonly dict awaited  # for each of this PE's unfinished batches, what to call with results

    def __cinit__(self, Scheduler scheduler, Futures futures, tuple neighbours):
        self.scheduler = scheduler
        self.post = scheduler.post
        self.futures = futures
        self.functions = Functions(scheduler.recorder)
        self.publisher = Publisher(self.post, self.functions, neighbours)
        self.backlog = Backlog()
        self.awaited = {}
        scheduler.mailbox.register(POOL, self)

    def draft(self, function, list items, start, count, chunksize, seats, bint prompt):
        shape = SUBMIT if function is None else MAP
        cdef Plan plan = Plan(0, 0, 0, count, chunksize, seats, self.depth(), shape, prompt)
        cdef Draft draft = Draft()
        draft.writer = self.publisher.write(plan, function, items, start)
        draft.count = plan_of(draft.writer).count
        return draft

    def unfinished(self):
        """A shift may still be due for batches that others have finished. Maps count on the PE that awaits them."""
        return ["the pool has tasks to finish"] if self.awaited or self.backlog.has_untaken_single() else []

    def new_number(self):
        return self.post.new_id()

    def publish(self, Draft draft not None, uint64_t number, int pe, on_results):
        """Offer it on that PE's host. `on_results(number, index, outcome)` gets lists of results, or an exception."""
        plan_of(draft.writer).reply = number
        self.awaited[number] = on_results
        writer, draft.writer = draft.writer, None
        self.publisher.send(writer, pe)

    def publish_single(self, function, tuple args, int pe, bint with_future):
        cdef Plan plan = Plan(0, 0, 0, 1, 1, 1, self.depth(), SINGLE, True)
        cdef Writer writer = self.publisher.write(plan, function, [args], 0)
        cdef Future future = None
        if with_future:
            future = self.futures.create()
            future.origin = TaskName(function)
            future.lend(1)
            plan_of(writer).reply = future.id
        self.publisher.send(writer, pe)
        return future

    def future(self, origin):
        cdef Future future = self.futures.create()
        future.origin = origin
        return future

    cdef uint32_t depth(self) noexcept:
        running = self.scheduler.running
        return (<Shift>running).batch.plan.depth + 1 if type(running) is Shift else 0

    cdef int handle(self, Message message) except -1:
        cdef Batch batch
        cdef Shift shift
        if message.header.flags & NEXT_SHIFT:
            shift = Shift.__new__(Shift)
            shift.worker = self
            self.scheduler.ready.append(shift)
        elif message.header.flags & RESULTS:
            self.receive_results(message)
        elif message.header.flags & FOR_HOST:
            self.publisher.offer(self.post.copy_of(message))
        else:
            batch = open_batch(message, self.functions)
            if not is_full(batch.claims):
                self.backlog.add(batch, message.source == self.post.pe)
                self.ask_for_shift()
        return 0

    cdef int receive_results(self, Message message) except -1:
        on_results = self.awaited.get(message.header.target)
        if on_results is None:
            return 0  # another of the job's tasks has failed
        try:
            if message.header.flags & FAILURE:
                outcome = message.read_value()
            else:
                outcome = [message.read_value() for _ in range(message.header.method)]
        except Exception as error:
            outcome = self.post.codec.capture(Raised(error, "the unpickling of a pool task's result", self.post.pe))
        on_results(message.header.target, message.header.slot, outcome)
        return 0

    cdef int ask_for_shift(self) except -1:
        cdef Writer writer
        if not self.shift_due and self.backlog.first() is not None:
            self.shift_due = True
            writer = self.post.compose(POOL, 0, 0)
            header_of(writer).flags = NEXT_SHIFT
            self.post.send(writer, self.post.pe)
        return 0


@cython.final
@cython.no_gc
cdef class TaskName:
    """Put into words only if a report needs it."""

    cdef object function

    def __cinit__(self, function):
        self.function = function

    def __str__(self):
        return f"the pool task {name_of(self.function)}"


@cython.final
@cython.no_gc
cdef class Shift(Activation):
    """Runs tasks until its time is up, and sends the results of consecutive ones together."""

    cdef Worker worker
    cdef Batch batch
    cdef Function function
    cdef Writer results

    cdef int run(self) except -1:
        cdef Worker worker = self.worker
        cdef Scheduler scheduler = worker.scheduler
        cdef uint64_t end = scheduler.recorder.now + <uint64_t>(SHIFT_SECONDS * scheduler.ticks_per_second)
        cdef int64_t chunk
        worker.shift_due = False
        try:
            self.batch = worker.backlog.first()
            while self.batch is not None and scheduler.recorder.now < end and not scheduler.stopped:
                chunk = self.batch.next_chunk()
                if chunk == NOTHING:
                    self.send_results()
                    if worker.backlog.first() is self.batch:  # others may have run while a task waited
                        worker.backlog.drop_first()
                    self.batch = worker.backlog.first()
                else:
                    self.run_chunk(chunk)
            self.send_results()
        finally:
            worker.ask_for_shift()
        return 0

    cdef int run_chunk(self, uint64_t chunk) except -1:
        cdef Plan* plan = &self.batch.plan
        cdef uint64_t index
        try:
            for index in range(chunk * plan.chunksize, min((chunk + 1) * plan.chunksize, plan.count)):
                self.run_task(index)
        except Exception as error:
            if not plan.reply:
                raise
            self.fail(error)
        return 0

    cdef int run_task(self, uint64_t index) except -1:
        cdef Batch batch = self.batch
        self.function = None
        self.function = batch.function(index)
        self.activity = self.function.activity
        self.may_suspend = self.function.is_coro
        result = self.call(batch.argument(index))
        try:
            if batch.plan.shape != SINGLE:
                self.add_result(index, result)
            elif batch.plan.reply:
                self.worker.futures.send(batch.plan.reply, result, ENDS_LOAN)
        except ArgumentError as error:
            raise ArgumentError(f"{self.function.name} returned a result that cannot be pickled: {error}") from None
        return 0

    cdef inline object call(self, object argument):
        cdef Scheduler scheduler = self.worker.scheduler
        if self.batch.plan.shape == SINGLE:
            return scheduler.call(self, "call", operator, (self.function.call, *<tuple>argument), None)
        if self.may_suspend:
            return scheduler.call(self, "call", operator, (self.function.call, argument), None)
        # The same without the tuple and the look-up by name, which take as long as a tiny task.
        scheduler.enter(self)
        try:
            return self.function.call(argument)
        finally:
            scheduler.leave(self)

    cdef int add_result(self, uint64_t index, object result) except -1:
        if self.results is not None and header_of(self.results).slot + header_of(self.results).method != index:
            self.send_results()
        if self.results is None:
            self.results = self.worker.post.compose(POOL, self.batch.plan.reply, index)
            header_of(self.results).flags = RESULTS
        self.results.write_value(result)
        header_of(self.results).method += 1
        return self.send_results() if self.batch.plan.prompt else 0

    cdef int send_results(self) except -1:
        cdef Writer results = self.results
        self.results = None
        return 0 if results is None else self.worker.post.send(results, header_of(results).target & PE_MASK)

    cdef int fail(self, object error) except -1:
        cdef Post post = self.worker.post
        if self.batch.plan.shape == SINGLE:
            return self.worker.futures.send(self.batch.plan.reply, Raised(error, self.describe(), post.pe), ENDS_LOAN)
        abandon(self.batch.claims)
        self.results = post.compose(POOL, self.batch.plan.reply, 0)
        header_of(self.results).flags = RESULTS | FAILURE
        self.results.write_value(Raised(error, self.describe(), post.pe))
        return self.send_results()

    cdef void paused(self, uint64_t ticks) noexcept:
        if self.awaited is not None:  # a task is about to wait, so another shift takes over
            self.send_results()
            self.worker.ask_for_shift()

    def describe(self):
        return "a pool task" if self.function is None else f"the pool task {self.function.name}"
