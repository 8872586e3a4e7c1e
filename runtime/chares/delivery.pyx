"""A call as it arrives: from a message to a task, or on to the PE that its chare has moved to."""

cimport cython
from cpython.ref cimport Py_INCREF, _Py_REFCNT
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.collection cimport SPARSE, Express
from charmlike.runtime.chares.element cimport Tally, new_call
from charmlike.runtime.chares.sending cimport HAS_KEYWORDS, HAS_NAME, RELAYED, write_arguments
from charmlike.runtime.codec.codec cimport is_atom
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.mailbox cimport Handler, Mailbox
from charmlike.runtime.scheduler.message cimport CALL, HAS_REPLY, MUTABLE, Header, Post, header_of
from charmlike.runtime.scheduler.tasks cimport ReadyQueue
from charmlike.runtime.sync.futures cimport ENDS_LOAN, Future

from functools import partial

from charmlike.runtime.errors import ChareIndexError, CharmlikeError, UnknownMethodError
from charmlike.runtime.tracebacks import Raised


@cython.final
cdef class Calls(Express):
    cdef Post post
    cdef Mailbox mailbox
    cdef Call spare, other_spare  # one is free while the other runs

    def __cinit__(self, Directory directory):
        self.post = directory.post
        self.mailbox = directory.scheduler.mailbox
        self.spare, self.other_spare = new_call(None, None), new_call(None, None)

    cdef inline Call blank(self):
        if not is_free(<PyObject*>self.spare):
            if is_free(<PyObject*>self.other_spare):
                return self.other_spare
            self.spare = new_call(None, None)
        return self.spare

    cdef bint offer(self, object element, Method method, PyObject** args, Py_ssize_t count, uint64_t reply) except -1:
        cdef Py_ssize_t at
        for at in range(count):
            if not is_atom(<object>args[at]):
                return False
        values = PyTuple_New(count)  # before the last look at the mailbox, as it can run a finalizer that sends
        for at in range(count):
            Py_INCREF(<object>args[at])
            PyTuple_SET_ITEM(values, at, <object>args[at])
        if self.post.gate is not None or not self.mailbox.is_empty():
            return False
        cdef Call call = self.blank()
        call.element, call.method, call.args = <Element>element, method, <tuple>values
        call.reply, call.relayed = reply, False
        self.mailbox.express = call
        self.post.sent += 1
        self.post.recorder.sent(self.post.pe, sizeof(Header) + count * sizeof(PyObject*))
        return True


cdef inline bint is_free(PyObject* call) noexcept:
    # One that left with its chare still says that it is queued.
    return _Py_REFCNT(call) == 1 and not (<Call>call).queued and (<Call>call).keywords is None


cdef class CallHandler(Handler):
    cdef Directory directory
    cdef Calls calls
    cdef ReadyQueue ready

    def __cinit__(self, Directory directory):
        self.directory = directory
        self.calls = directory.express = Calls(directory)
        self.ready = directory.scheduler.ready
        directory.scheduler.mailbox.register(CALL, self)

    cdef int handle(self, Message message) except -1:
        cdef Element element = locate(self.directory, message)
        if element is None:
            return 0
        cdef Call call = self.calls.blank()
        if call.element is not element or call.method is None or call.method.id != message.header.method:
            call.element = element
            call.method = <Method>element.collection.chare_class.by_id.get(message.header.method)
        call.reply = message.reply
        call.relayed = message.header.flags & RELAYED
        if call.method is not None and not message.header.flags & (HAS_NAME | MUTABLE):
            call.args = message.read_values(message.header.count)  # nothing was pickled, so nothing can go wrong
        else:
            try:
                if call.method is None or message.header.flags & HAS_NAME:
                    call.method = find_method(element.collection.chare_class, read_method_key(message))
                call.args = message.read_values(message.header.count)
            except Exception as error:
                return refuse(self.directory, message, error, f"receiving a call of {element}")
        if message.header.flags & HAS_KEYWORDS:
            split_keywords(call)
        self.ready.append(call)
        return 0


cdef object read_method_key(Message message):
    """The method's name, or else its id."""
    return message.read_value() if message.header.flags & HAS_NAME else message.header.method


cdef Method find_method(ChareClass chare_class, object key):
    if type(key) is str:
        return chare_class.method(key)
    if chare_class.by_id.get(key) is None:
        chare_class.scan()
    if chare_class.by_id.get(key) is None:
        raise UnknownMethodError(f"{chare_class.name} has the method on the caller's PE, but not on this one")
    return <Method>chare_class.by_id.get(key)


cdef int refuse(Directory directory, Message message, object error, str where) except -1:
    """Give an error to the sender's future, or failing that to the job."""
    if not message.reply:
        error.add_note(f"While {where} from PE {message.source}")
        raise error
    answer = Raised(error, where, directory.post.pe)
    if message.header.kind == CALL and message.header.flags & RELAYED:
        answer = answer, True
    return directory.futures.send(message.reply, answer, ENDS_LOAN)


cdef Element locate_slowly(Directory directory, Message message):
    cdef uint64_t slot = message.header.slot
    cdef Collection collection = directory.collections.get(message.header.target)
    if message.priority < 0 or (
        not directory.is_gone(message.header.target) if collection is None else collection.awaits(slot)
    ):
        directory.scheduler.mailbox.stall(message)
    elif collection is not None and slot in collection.away:
        directory.post.send(directory.post.copy_of(message), collection.away[slot])
    elif message.header.kind == CALL and message.header.flags & RELAYED:
        if message.reply:
            directory.futures.send(message.reply, None, ENDS_LOAN)
    elif collection is None:
        refuse(directory, message, CharmlikeError("the target's collection has been destroyed"), "delivering a message")
    elif collection.form == SPARSE and not collection.sealed and not collection.destroyed:
        collection.early.setdefault(slot, []).append(message.keep())
    else:
        if collection.form == SPARSE:
            error = ChareIndexError(f"{collection.name_of(slot)} was never inserted, or has been destroyed")
        else:
            error = CharmlikeError(f"{collection.name_of(slot)} has been destroyed")
        refuse(directory, message, error, "delivering a message")
    return None


def add_relayed(Tally tally, key, Future future):
    if future.value is None:
        tally.skip()
    elif future.error is not None:
        tally.add(key, future.error, True)
    else:
        tally.add(key, future.value[0], future.value[1])


cdef uint64_t reply_for(Call call) except? 0:
    """Where a call that runs on another PE is to send its result."""
    if call.tally is None:
        return call.reply
    cdef Future future = call.element.collection.directory.futures.create()
    future.in_broadcast = True
    future._watch(partial(add_relayed, call.tally, call.key))
    future.lend(1)
    return future.id


cpdef tuple pack_call(Call call):
    """What another PE needs to take over a call, whose reply it then owes."""
    return call.method.name, call.args, call.keywords, reply_for(call), call.relayed


cpdef Call unpack_call(Element element, tuple packed):
    cdef Call call = new_call(element, element.collection.chare_class.runnable(packed[0]))
    _, call.args, call.keywords, call.reply, call.relayed = packed
    return call


cpdef int relay(Call call, int pe) except -1:
    """Send a call on to where its element is."""
    cdef Collection collection = call.element.collection
    cdef Writer writer = collection.directory.post.compose(CALL, collection.id, call.element.slot)
    cdef uint64_t reply = reply_for(call)
    header_of(writer).method = call.method.id
    header_of(writer).flags = RELAYED if call.relayed else 0
    if reply:
        header_of(writer).flags |= HAS_REPLY
        writer.write_word(reply)
    write_arguments(writer, PySequence_Fast_ITEMS(call.args), len(call.args), call.keywords)
    return collection.directory.post.send(writer, pe)
