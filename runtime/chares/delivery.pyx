"""Calls and broadcasts as they arrive: from a message to tasks."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, _Py_REFCNT
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from libc.stdint cimport uint32_t

from charmlike.runtime.chares.classes cimport ChareClass, name_hash
from charmlike.runtime.chares.collection cimport SPARSE, Express
from charmlike.runtime.chares.element cimport new_call, new_element
from charmlike.runtime.chares.proxy cimport (
    HAS_KEYWORDS,
    HAS_NAME,
    RELAYED,
    TO_SECTION,
    WANTS_RESULTS,
    Proxy,
    write_arguments,
)
from charmlike.runtime.codec.codec cimport is_atom
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.mailbox cimport Handler, Mailbox
from charmlike.runtime.scheduler.message cimport BROADCAST, CALL, HAS_REPLY, MUTABLE, Header, Post, header_of
from charmlike.runtime.sync.futures cimport ENDS_LOAN, Future, Futures

from functools import partial

from charmlike.runtime.errors import ChareIndexError, CharmlikeError, UnknownMethodError
from charmlike.runtime.tracebacks import Raised

cdef object DESTROY = <uint32_t>name_hash("ckDestroy")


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

    def __cinit__(self, Directory directory):
        self.directory = directory
        self.calls = directory.express = Calls(directory)
        directory.scheduler.mailbox.register(CALL, self)

    cdef int handle(self, Message message) except -1:
        cdef Element element = locate(self.directory, message)
        if element is None:
            return 0
        cdef Call call = self.calls.blank()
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
        self.directory.scheduler.ready.append(call)
        return 0


cdef inline int split_keywords(Call call) except -1:
    cdef Py_ssize_t last = len(call.args) - 1
    call.args, call.keywords = call.args[:last], call.args[last]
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


@cython.final
@cython.no_gc
cdef class Sweep(Task):
    """Calls one method, or the constructor, of each of some elements in turn."""

    cdef int load(self, Message message) except -1:
        """Take the arguments that come next in the message."""
        self.has_keywords = message.header.flags & HAS_KEYWORDS
        if len(self.elements) > 1 and message.header.flags & MUTABLE:
            self.message = message.keep()
            self.arguments = self.message.cursor
        elif self.elements:
            self.values = message.read_values(message.header.count)
        return 0

    cdef int run(self) except -1:
        cdef Call call = self.next_call()
        if call is not None:
            if self.position < len(self.elements):
                call.element.collection.scheduler.ready.prepend(self)
            call.element.collection.scheduler.ready.prepend(call)
        return 0

    cpdef Call next_call(self):
        cdef Call call
        while self.position < len(self.elements):
            if self.last is None or _Py_REFCNT(<PyObject*>self.last) > 1:
                self.last = new_call(None, self.method)
                self.last.relayed = True
                self.last.tally = self.tally
            call = self.last
            call.element = <Element>self.elements[self.position]
            self.position += 1
            if self.keyed:
                call.key = call.element.order_key(self.among_collections)
            if self.method is not None and self.message is None:
                call.args = self.values
            elif not self.prepare(call):
                continue
            if self.has_keywords:
                split_keywords(call)
            if self.position == len(self.elements):
                self.message = self.values = None
            return call
        return None

    cdef bint prepare(self, Call call) except -1:
        try:
            if self.method is None:
                call.method = find_method(call.element.collection.chare_class, self.method_key)
            if self.message is None:
                call.args = self.values
            else:
                self.message.cursor = self.arguments
                self.message.may_keep = self.position == len(self.elements)
                call.args = self.message.read_values(self.message.header.count)
        except Exception as error:
            if self.tally is None:
                raise
            self.tally.add(call.key, Raised(error, self.describe(), call.element.collection.scheduler.post.pe), True)
            return False
        return True

    def describe(self):
        return f"the delivery of a call to {self.elements[max(0, self.position - 1)]}"


@cython.final
cdef class Results(Tally):
    cdef Futures futures
    cdef uint64_t reply
    cdef Py_ssize_t missing
    cdef list keys  # None if the caller wants only to know that all have finished
    cdef list results
    cdef object error

    cdef int add(self, object key, object result, bint failed) except -1:
        if self.keys is not None:
            # The last result is sent at once; an earlier one could change first.
            self.results.append(self.futures.post.codec.capture(result) if self.missing > 1 else result)
            self.keys.append(key)
        elif failed and self.error is None:
            self.error = result
        try:
            return self.skip()
        except CharmlikeError:
            self.missing += 1  # the caller will add the error in its place
            del self.keys[len(self.keys) - 1], self.results[len(self.results) - 1]
            raise

    cdef int skip(self) except -1:
        self.missing -= 1
        if not self.missing:
            self.futures.send(self.reply, self.error if self.keys is None else (self.keys, self.results), ENDS_LOAN)
        return 0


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


cdef class BroadcastHandler(Handler):
    cdef Directory directory

    def __cinit__(self, Directory directory):
        self.directory = directory
        directory.scheduler.mailbox.register(BROADCAST, self)

    cdef int handle(self, Message message) except -1:
        cdef Directory directory = self.directory
        cdef Collection collection = directory.collections.get(message.header.target)
        cdef Sweep sweep = Sweep.__new__(Sweep)
        cdef list elements = [], away = []
        cdef bint whole = not message.header.flags & TO_SECTION
        if not whole:
            section = (<Proxy>message.read_value()).section
            if section.awaits_creation():
                return directory.scheduler.mailbox.stall(message)
            elements, away = section.local_members()
            sweep.among_collections = len(section.collections) > 1
        elif directory.awaits_creation(message.header.target):
            return directory.scheduler.mailbox.stall(message)
        elif collection is None:
            return refuse(directory, message, CharmlikeError("the collection has been destroyed"), "a broadcast")
        else:
            elements = collection.local_members()
            if collection.away:
                away = [(collection, slot) for slot in sorted(collection.away)]

        # Elements that are elsewhere come first, as stand-ins: their calls must go on before any later message does.
        sweep.elements = [new_element(pair[0], pair[1]) for pair in away] + elements if away else elements
        cdef Results results
        if message.reply:
            sweep.tally = results = Results.__new__(Results)
            results.futures = directory.futures
            results.reply = message.reply
            results.missing = len(sweep.elements) + 1
            sweep.keyed = message.header.flags & WANTS_RESULTS
            if sweep.keyed:
                results.keys, results.results = [], []
        sweep.method_key = read_method_key(message)
        try:
            if elements and not sweep.among_collections:
                sweep.method = find_method((<Element>elements[0]).collection.chare_class, sweep.method_key)
            sweep.load(message)
        except Exception as error:
            return refuse(directory, message, error, "receiving a broadcast")
        if sweep.tally is not None:
            sweep.tally.skip()

        cdef Call call
        while sweep.position < len(away):
            call = sweep.next_call()
            if call is not None and call.element.slot in call.element.collection.away:
                relay(call, call.element.collection.away[call.element.slot])
            elif call is not None:
                directory.scheduler.ready.append(call)
        directory.scheduler.ready.append(sweep)
        if whole and sweep.method_key in (DESTROY, "ckDestroy"):
            directory.creator.condemn(collection)
        return 0
