"""A call through a proxy as it leaves: from arguments to a message."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint8_t

from charmlike.runtime.chares.classes cimport Method
from charmlike.runtime.chares.collection cimport Collection
from charmlike.runtime.chares.proxy cimport ONE, PART, Proxy, RemoteMethod, call_remote_methods_with
from charmlike.runtime.scheduler.message cimport BROADCAST, CALL, HAS_PRIORITY, HAS_REPLY, MUTABLE, Post, header_of
from charmlike.runtime.sync.futures cimport Future, Gathering

import sys
from operator import index as as_integer

from charmlike.runtime.errors import ArgumentError, BacklogError, CharmlikeError


cdef extern from "Python.h":
    Py_ssize_t PyVectorcall_NARGS(size_t count)

cdef enum:
    MOST_ARGUMENTS = 65_000

cdef enum Answer:
    NO_ANSWER
    COMPLETION
    RESULT


cdef object call_remote(RemoteMethod remote, PyObject** args, size_t flagged_count, PyObject* names):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    cdef Answer answer = NO_ANSWER
    cdef int64_t priority = 0
    cdef list values = None
    cdef tuple keywords = ()
    cdef Py_ssize_t at
    if names != NULL:
        for at in range(len(<tuple>names)):
            name, value = <str>(<tuple>names)[at], <object>args[count + at]
            if name == "ret":
                answer = RESULT if value else answer
            elif name == "awaitable":
                answer = max(answer, COMPLETION) if value else answer
            elif name == "prio" and (remote.method is None or name not in remote.method.named):
                priority = as_priority(value)
            else:
                if values is None:
                    values = [<object>args[position] for position in range(count)]
                values.append(value)
                keywords += (name,)
    cdef Method method = remote.method
    if method is not None and (values is not None or not method.fewest <= count <= method.most):
        if method.check(count, keywords):
            keywords = ()
    if values is not None:
        args, count = PySequence_Fast_ITEMS(values), len(values)
    if remote.proxy.reach == ONE and not priority and not keywords and method is not None:
        future = call_here(remote, args, count, answer)
        if future is not False:
            return future
    cdef bint sent = False
    try:
        future = send_call(remote, args, count, keywords, answer, priority)
        sent = True
    finally:  # unlike `except`, it costs nothing when all goes well
        if not sent:
            name_the_call(sys.exception(), remote)
    return future


cdef inline object call_here(RemoteMethod remote, PyObject** args, Py_ssize_t count, Answer answer):
    """False if the call needs a message after all."""
    cdef Collection collection = remote.proxy.collection
    # A running method ensures that the scheduler is awake, whichever thread this is.
    if collection.destroyed or collection.scheduler.running is None or collection.directory.traffic is not None:
        return False
    cdef int pe = collection.route(remote.proxy.slot)
    if pe != collection.scheduler.post.pe or not collection.scheduler.mailbox.is_empty():
        return False
    element = collection.elements.get(remote.proxy.slot)
    if element is None:
        return False
    if answer == NO_ANSWER:
        return None if collection.directory.express.offer(element, remote.method, args, count, 0) else False
    cdef Future future = collection.directory.futures.create()
    future.register()
    if not collection.directory.express.offer(element, remote.method, args, count, future.id):
        return False
    future.origin = remote
    future.lend(1)
    return future


cdef int64_t as_priority(object value) except? -1:
    if type(value) is not int:
        value = 0 if value is None else as_integer(value) if hasattr(value, "__index__") else value
    cdef int overflow = 1
    cdef int64_t priority = PyLong_AsLongLongAndOverflow(value, &overflow) if type(value) is int else 0
    if overflow:
        raise ArgumentError(f"prio must be an integer that fits in 64 bits, not {value!r:.80}")
    return priority


cdef int name_the_call(object error, RemoteMethod remote) except -1:
    if isinstance(error, (ArgumentError, BacklogError)):
        sender = remote.proxy.collection.scheduler.running
        where = "" if sender is None else f"{sender.describe()} on "
        error.args = (f"{where}PE {remote.proxy.collection.scheduler.post.pe} calling {remote}: {error}",)
    return 0


cdef object send_call(
    RemoteMethod remote, PyObject** args, Py_ssize_t count, tuple keywords, Answer answer, int64_t priority
):
    cdef Proxy proxy = remote.proxy
    cdef Collection collection = proxy.collection
    cdef Post post = collection.scheduler.post
    if collection.destroyed and proxy.reach != PART:
        raise CharmlikeError(f"cannot call {remote}, as its collection has been destroyed")
    cdef Writer writer = post.compose(CALL if proxy.reach == ONE else BROADCAST, collection.id, proxy.slot)
    cdef uint8_t flags = 0
    cdef Future future = None
    if priority:
        flags |= HAS_PRIORITY
        writer.write_word(priority)
    if answer != NO_ANSWER:
        flags |= HAS_REPLY
        future = collection.directory.futures.create() if proxy.reach == ONE else Gathering(0)
        future.origin = remote
        future.register()
        writer.write_word(future.id)
    if proxy.reach == PART:
        flags |= TO_SECTION
        writer.write_value(proxy)
    if proxy.reach != ONE and answer == RESULT:
        flags |= WANTS_RESULTS
    if remote.method is None:
        flags |= HAS_NAME
        writer.write_value(remote.name)
    else:
        header_of(writer).method = remote.method.id
    header_of(writer).flags = flags
    write_arguments(writer, args, count, keywords)

    cdef int pe
    if post.gate is not None:
        post.gate()
    if proxy.reach == ONE:
        if collection.directory.traffic is not None:
            collection.directory.count_traffic(collection, proxy.slot, writer)
        pe = collection.route(proxy.slot)
        post.send(writer, pe)
        if priority < 0:
            post.transport.alert(pe)
        if future is not None:
            future.lend(1)
        return future

    if proxy.reach == PART:
        pes = proxy.section.pes()
    else:
        pes = range(post.pes) if remote.name == "ckDestroy" else collection.reached_pes()
    post.send_to_each(writer, pes)
    if priority < 0:
        for pe in pes:
            post.transport.alert(pe)
    if future is not None:
        (<Gathering>future).with_results = answer == RESULT
        future.in_broadcast = True
        future.missing = len(pes)
        future.lend(len(pes))
    return future


cdef int write_arguments(Writer writer, PyObject** args, Py_ssize_t count, tuple keywords) except -1:
    if count > MOST_ARGUMENTS:
        raise ArgumentError(f"a call takes at most {MOST_ARGUMENTS:,} arguments; pass a list instead")
    cdef list values
    cdef Py_ssize_t at
    if keywords:
        values = [<object>args[at] for at in range(count)]
        values.append(keywords)
        args, count = PySequence_Fast_ITEMS(values), count + 1
        header_of(writer).flags |= HAS_KEYWORDS
    writer.write_values(args, count)
    header_of(writer).count = count
    if writer.mutable:
        header_of(writer).flags |= MUTABLE
    return 0


call_remote_methods_with(<void*>call_remote)
