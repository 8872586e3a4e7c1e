# The waiters of a future or channel: None, one waiter, or a list. A waiter is a suspended coroutine or a function.

from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.scheduler.tasks cimport Task


cdef inline object with_waiter(object waiters, object waiter):
    if waiters is None:
        return waiter
    if type(waiters) is not list:
        return [waiters, waiter]
    (<list>waiters).append(waiter)
    return waiters


cdef inline object without_waiter(object waiters, object waiter):
    if type(waiters) is list:
        return [other for other in <list>waiters if other is not waiter]
    return None if waiters is waiter else waiters


cdef inline int notify(Scheduler scheduler, object waiters, object source) except -1:
    if isinstance(waiters, Task):
        scheduler.enqueue(<Task>waiters)
    elif type(waiters) is list:
        for waiter in <list>waiters:
            notify(scheduler, waiter, source)
    elif waiters is not None:
        waiters(source)
    return 0
