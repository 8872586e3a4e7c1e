"""Futures. Values go to the PE that made the future; a copy elsewhere asks that PE for the outcome when it is read.

Each PE has one object for a future, however often it arrives. That object lives while copies that it lent are in use,
and then returns its own loan. So the value lasts exactly as long as somebody could ask for it.
"""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF

from charmlike.runtime.codec.reader cimport read_word
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.mailbox cimport Handler
from charmlike.runtime.scheduler.message cimport RETURN_LOANS, SUBSCRIBE, VALUE, header_of
from charmlike.runtime.scheduler.tasks cimport Task, Timer
from charmlike.runtime.sync.waiters cimport notify, with_waiter, without_waiter
from charmlike.runtime.transport.base cimport PE_MASK

from functools import partial
from operator import index

from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.tracebacks import Raised

cdef enum:
    NOBODY = -1

cdef Futures active = None


def activate(Futures futures):
    global active
    active = futures


cdef Futures active_futures():
    if active is None:
        raise CharmlikeError("there are no futures before charm.start() or after the job's end")
    return active


@cython.no_gc_clear
cdef class Future(Loan):
    """A value, or `num_vals` of them, that will be sent later from any PE."""

    def __init__(self, num_vals=1):
        self.futures = active_futures()
        self.missing = index(num_vals)
        if self.missing < 0:
            raise CharmlikeError(f"a future cannot wait for {num_vals} values")
        if self.missing != 1:
            self.several = True
            self.value = []

    def __dealloc__(self):
        if self.id:
            self.futures.table.remove(self.id)
            if self.is_copy and self.lender != NOBODY:
                self.futures.owe(self.lender, self.id)

    def send(self, value=None):
        """Deliver one value."""
        if self.is_copy:
            self.futures.send(self.id, value, 0)
        else:
            self.register()
            self.futures.send(self.id, value, ENDS_LOAN)
            self.lend(1)

    def __call__(self, value=None):
        Future.send(self, value)

    def get(self, timeout=None):
        """The value, or a list if there are several. Raises a value that is an exception."""
        if self.missing:
            self.wait(timeout)
        self.was_read = True
        if self.unread is not None:
            (<Unread>self.unread).dismiss()
        if self.error is not None:
            raise self.error
        return self.value

    def ready(self):
        """Whether `get` would return at once."""
        self.subscribe()
        return not self.missing

    def __repr__(self):
        if getattr(self.origin, "__name__", None) == "_constructed":
            return f"the creation of {self.origin.__self__}"
        if getattr(self.origin, "__name__", None) == "_survey":
            return f"the members of {self.origin.__self__} to be sorted into sections"
        if self.origin is not None:
            return f"the result of {self.origin}"
        text = f"a future made on PE {self.id & PE_MASK}" if self.is_copy else "a future"
        if self.several and self.missing:
            return f"{text} that has {len(self.value)} of its {len(self.value) + self.missing} values"
        return text

    def __reduce__(self):
        self.lend(1)  # for good, as nothing tells when such a pickle is last read
        return unpickle, (self.id,)

    def __copy__(self):
        return self

    def __deepcopy__(self, memo):
        return self

    @classmethod
    def __class_getitem__(cls, item):
        return cls

    def _watch(self, function):
        """Call `function(self)` when it becomes ready."""
        self.subscribe()
        self.waiters = with_waiter(self.waiters, function)

    cdef bint is_unread(self) except -1:
        return self.unread is not None and self.error is not None and (<Unread>self.unread).key in self.futures.unread

    def _unwatch(self, function):
        self.waiters = without_waiter(self.waiters, function)

    cdef int wait(self, object timeout) except -1:
        cdef Scheduler scheduler = self.futures.scheduler
        cdef Timer timer = None
        self.subscribe()
        if timeout is None or timeout > 0 or scheduler.in_coroutine:
            me = scheduler.waiter()
            if timeout is not None:
                timer = scheduler.after(timeout, me, False)
            self.waiters = with_waiter(self.waiters, me)
            scheduler.suspend(self)
            if timer is None:
                return 0
            scheduler.timers.cancel(timer)
            self.waiters = without_waiter(self.waiters, me)
        if self.missing:
            raise TimeoutError(f"gave up on {self!r} after {timeout} s")
        return 0

    cdef int subscribe(self) except -1:
        if self.is_copy and not self.subscribed:
            self.subscribed = True
            self.futures.post.send(self.futures.post.compose(SUBSCRIBE, self.id, 0), self.id & PE_MASK)
        return 0

    cdef int register(self) except -1:
        if not self.id:
            self.id = self.futures.post.new_id()
            self.futures.table.put(self.id, self)
        return 0

    cdef int lend(self, size_t copies) except -1:
        self.register()
        if not self.lent:
            Py_INCREF(self)
        self.lent += copies
        return 0

    cdef void take_back(self) noexcept:
        self.lent -= 1
        if not self.lent:
            Py_DECREF(self)

    cdef int deliver(self, object value) except -1:
        if not self.missing:
            expected = len(self.value) if self.several else 1
            raise CharmlikeError(f"a future for {expected} value(s) was sent one too many: {value!r:.200}")
        if self.several:
            (<list>self.value).append(value)
        else:
            self.value = value
        if self.error is None and isinstance(value, Exception):
            self.error = value
            self.unread = Unread(self.futures, value) if was_raised(value) else None
        self.missing -= 1
        if not self.missing:
            self.conclude()
            self.finish()
        return 0

    cdef int conclude(self) except -1:
        return 0

    cdef int finish(self) except -1:
        waiters, self.waiters = self.waiters, None
        return notify(self.futures.scheduler, waiters, self)


@cython.final
@cython.no_gc_clear
cdef class Gathering(Future):
    """The future of a broadcast. Each PE sends its members' keys and results, or else an exception or None."""

    cdef int deliver(self, object value) except -1:
        # An exception counts as unread from its arrival, since it may be why the other parts never come.
        if type(value) is tuple and self.unread is None:
            for result in <list>(<tuple>value)[1]:
                if isinstance(result, Exception) and was_raised(result):
                    self.unread = Unread(self.futures, result)
                    break
        elif self.unread is not None and self.error is None and isinstance(value, Exception):
            (<Unread>self.unread).dismiss()  # `get` will raise this one in place of the results
        return Future.deliver(self, value)

    cdef int conclude(self) except -1:
        cdef list keys = [], results = []
        parts, self.value, self.several = self.value, None, False
        if self.error is not None or not self.with_results:
            return 0
        for part_keys, part_results in parts:
            keys += part_keys
            results += part_results
        if keys != sorted(keys):
            results = [results[at] for at in sorted(range(len(keys)), key=keys.__getitem__)]
        self.value = results
        return 0


cdef bint was_raised(object error) except -1:
    return hasattr(error, "remote_stacktrace")


def fail_together(futures, error):
    """Give futures of this PE one exception. Reading any of them counts as having seen it."""
    cdef Future future
    unread = Unread(active_futures(), error)
    for future in futures:
        future.error, future.unread, future.missing = error, unread, 0
        future.finish()


def fulfil(Future future not None, value):
    """Give a future of this PE a value at once, without copying it."""
    future.deliver(value)


def unpickle(uint64_t id):
    return active_futures().find(id, NOBODY)


@cython.final
@cython.no_gc
cdef class Unread:
    """Held by futures with an exception that nobody has seen. If they all go, it ends the job."""

    cdef Futures futures
    cdef object key

    def __cinit__(self, Futures futures, error):
        self.futures = futures
        self.key = futures.post.new_id()
        futures.unread[self.key] = error

    def __dealloc__(self):
        if self.key in self.futures.unread:
            self.futures.scheduler.enqueue(Complaint(self.futures, self.key))

    cdef int dismiss(self) except -1:
        self.futures.unread.pop(self.key, None)
        return 0


@cython.no_gc
cdef class Complaint(Task):
    cdef Futures futures
    cdef object key

    def __cinit__(self, Futures futures, key):
        self.futures = futures
        self.key = key

    cdef int run(self) except -1:
        raise self.futures.unread.pop(self.key)

    def describe(self):
        return UNREAD


UNREAD = "a call whose future nobody read"


@cython.final
@cython.no_gc_clear
cdef class Futures(Ledger):
    """The futures that this PE has told others about, or been told about."""

    def __cinit__(self, Scheduler scheduler):
        self.scheduler = scheduler
        self.post = scheduler.post
        self.table = IdTable(owning=False)
        self.unreturned = {}
        self.unread = {}
        scheduler.mailbox.ledger = self
        for kind in (VALUE, SUBSCRIBE, RETURN_LOANS):
            scheduler.mailbox.register(kind, FutureHandler(self))

    def __len__(self):
        return self.table.count

    cdef Future create(self):
        cdef Future future = Future.__new__(Future)
        future.futures = self
        future.missing = 1
        return future

    cdef Loan claim(self, uint64_t id, int lender):
        return self.find(id, lender)

    cdef Future find(self, uint64_t id, int lender):
        cdef Future future = <Future>self.table.get(id)
        if future is None:
            future = self.create()
            future.id = id
            future.is_copy = True
            future.lender = lender
            self.table.put(id, future)
        elif lender == self.post.pe:
            future.take_back()
        elif lender != NOBODY:
            self.owe(lender, id)
        return future

    cdef int owe(self, int lender, uint64_t id) except -1:
        (<list>self.unreturned.setdefault(lender, [])).append(id)
        return 0

    cdef int settle(self) except -1:
        cdef Writer writer
        while self.unreturned:
            lender, ids = self.unreturned.popitem()
            writer = self.post.compose(RETURN_LOANS, 0, len(ids))
            for id in ids:
                writer.write_word(id)
            self.post.send(writer, lender)
        return 0

    cdef int send(self, uint64_t id, object value, uint8_t flags) except -1:
        cdef Writer writer = self.post.compose(VALUE, id, 0)
        header_of(writer).flags = flags
        writer.write_value(value)
        return self.post.send(writer, id & PE_MASK)

    cdef int receive(self, Message message) except -1:
        cdef Future future = <Future>self.table.get(message.header.target)
        cdef bint outcome = message.header.flags & OUTCOME
        try:
            value = message.read_value()
        except Exception as error:
            value = self.post.codec.capture(Raised(error, "the unpickling of a future's value", self.post.pe))
            value = (None, value) if outcome else value
        if outcome:
            if future is not None and future.missing:
                future.value, future.error = value
                future.missing = 0
                future.finish()
        elif future is not None:
            if message.header.flags & ENDS_LOAN:
                future.take_back()
            future.deliver(value)
        elif isinstance(value, Exception):
            Unread(self, value)
        return 0


cdef class FutureHandler(Handler):
    cdef Futures futures

    def __cinit__(self, Futures futures):
        self.futures = futures

    cdef int handle(self, Message message) except -1:
        if message.header.kind == VALUE:
            return self.futures.receive(message)
        cdef Future future
        if message.header.kind == RETURN_LOANS:
            for _ in range(message.header.slot):
                future = self.futures.table.get(read_word(message))
                future.take_back()
            return 0
        future = self.futures.table.get(message.header.target)
        if future is not None and future.missing:
            future._watch(partial(send_outcome, message.source))
        elif future is not None:
            send_outcome(message.source, future)
        return 0


def send_outcome(int pe, Future future):
    cdef Writer writer = future.futures.post.compose(VALUE, future.id, 0)
    header_of(writer).flags = OUTCOME
    writer.write_value((future.value, future.error))
    future.futures.post.send(writer, pe)
    future.was_read = True
    if future.unread is not None:
        (<Unread>future.unread).dismiss()
