"""Calls held by @when, and coroutines in `self.wait`."""

cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.element cimport Call, Holding
from charmlike.runtime.codec.codec cimport is_atom
from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.scheduler.tasks cimport Activation, Task

import sys
from collections import deque

from charmlike.runtime.chares.element import hold_calls_with
from charmlike.runtime.chares.marks import compile_test


@cython.final
@cython.no_gc
cdef class HeldCalls(Holding):
    cdef Element element
    cdef dict by_value  # those that need `self.attribute == parameter`: by attribute, and by the parameter's value
    cdef list others
    cdef list waits
    cdef uint64_t serial

    def __cinit__(self, Element element):
        self.element = element
        self.by_value = {}
        self.others = []
        self.waits = []

    cdef int hold(self, Call call) except -1:
        self.serial += 1
        call.serial = self.serial
        _, _, attribute, parameter, position = call.method.condition
        cdef Py_ssize_t at = position, positional = len(call.args) - len(call.keywords or ())
        if attribute is not None and at >= positional:
            at = positional + call.keywords.index(parameter) if parameter in (call.keywords or ()) else -1
        if attribute is None or at < 0 or not can_be_looked_up(call.args[at]):
            self.others.append(call)
            return 0
        cdef dict queues = self.by_value.setdefault(attribute, {})
        queue = queues.get(call.args[at])
        if queue is None:
            queues[call.args[at]] = [call]  # most hold one or two calls, and a deque is large
        else:
            if type(queue) is list and len(<list>queue) == 32:
                queue = queues[call.args[at]] = deque(queue)
            queue.append(call)
        return 0

    cdef int run(self) except -1:
        if self.element.wish >= 0 and not self.element.active:
            return 0  # the calls move with it
        cdef Task task = self.next_wait() or self.next_call()
        cdef Scheduler scheduler = self.element.collection.scheduler
        if task is not None:
            scheduler.ready.prepend(self)
            scheduler.ready.prepend(task)
        elif not (self.by_value or self.others or self.waits) and self.element.holding is self:
            self.element.holding = None
        return 0

    cdef Task next_wait(self):
        cdef Py_ssize_t at
        for at in range(len(self.waits)):
            test, chare, coroutine = self.waits[at]
            try:
                if not test(chare):
                    continue
            except Exception:
                pass  # the coroutine will meet the error itself
            del self.waits[at]
            return coroutine
        return None

    cdef Call next_call(self):
        """Take out the oldest call that can run."""
        cdef Call call, oldest = None
        cdef dict queues
        for attribute, queues in self.by_value.items():
            value = current_value(self.element.chare, attribute)
            for key in queues if value is UNKNOWN else (value,):
                call = first_to_go(queues.get(key, ()), oldest)
                if call is not None:
                    oldest, found = call, (attribute, key)
        call = first_to_go(self.others, oldest)
        if call is not None:
            self.others.remove(call)
            return call
        if oldest is not None:
            attribute, key = found
            queues = self.by_value[attribute]
            queues[key].remove(oldest)
            if not queues[key]:
                del queues[key]
                if not queues:
                    del self.by_value[attribute]
        return oldest

    def calls(self):
        """Every held call, oldest first."""
        found = [call for queues in self.by_value.values() for queue in queues.values() for call in queue]
        return sorted(found + self.others, key=serial_of)

    def take_calls(self):
        calls = self.calls()
        self.by_value, self.others = {}, []
        return calls

    def describe(self):
        return f"a condition of {self.element}"


cdef object UNKNOWN = object()


def serial_of(Call call):
    return call.serial


cdef object current_value(object chare, str attribute):
    """UNKNOWN if calls cannot be looked up by it."""
    try:
        value = getattr(chare, attribute)
    except Exception:
        return UNKNOWN
    return value if can_be_looked_up(value) else UNKNOWN


cdef Call first_to_go(object calls, Call rival):
    """The first that can run, unless the rival is older."""
    for call in calls:
        if rival is not None and rival.serial < (<Call>call).serial:
            break
        try:
            if (<Call>call).passes():
                return <Call>call
        except Exception:
            return <Call>call  # it will meet the error itself, and report it as its own
    return None


cdef bint can_be_looked_up(object value) except -1:
    if is_atom(value):
        return True
    try:
        hash(value)
    except (TypeError, ValueError):
        return False
    return not converts_to_compare(value)


cdef bint converts_to_compare(object value) except -1:
    """Then an equal value may have another hash, as with `np.float32(0.1) == 0.1`."""
    if isinstance(value, tuple):
        for item in value:
            if not is_atom(item) and converts_to_compare(item):
                return True
        return False
    numpy = sys.modules.get("numpy")
    if numpy is None or isinstance(value, (float, complex)):
        return False
    return isinstance(value, (numpy.inexact, numpy.datetime64, numpy.timedelta64))


cdef int wait_until(Element element, str text, dict names) except -1:
    cdef Scheduler scheduler = element.collection.scheduler
    cdef Activation me
    chare = element.chare
    test = eval(compile_test(text, "self"), names)
    while not test(chare):
        me = scheduler.waiter()
        if element.holding is None:
            element.holding = HeldCalls(element)
        (<HeldCalls>element.holding).waits.append((test, chare, me))
        scheduler.suspend(f"{text!r} to be true")
    return 0


hold_calls_with(HeldCalls)
