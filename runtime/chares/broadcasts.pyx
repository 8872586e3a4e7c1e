"""A broadcast as it arrives: one call for each of this PE's members, and the collecting of their results."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport _Py_REFCNT
from libc.stdint cimport uint32_t, uint64_t

from charmlike.runtime.chares.classes cimport name_hash
from charmlike.runtime.chares.collection cimport Collection, Directory
from charmlike.runtime.chares.delivery cimport find_method, read_method_key, refuse, relay, split_keywords
from charmlike.runtime.chares.element cimport Element, new_call, new_element
from charmlike.runtime.chares.proxy cimport Proxy
from charmlike.runtime.chares.sending cimport HAS_KEYWORDS, TO_SECTION, WANTS_RESULTS
from charmlike.runtime.scheduler.mailbox cimport Handler
from charmlike.runtime.scheduler.message cimport BROADCAST, MUTABLE
from charmlike.runtime.sync.futures cimport ENDS_LOAN, Futures

from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.tracebacks import Raised

cdef object DESTROY = <uint32_t>name_hash("ckDestroy")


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
    cdef object unread_key

    cdef int add(self, object key, object result, bint failed) except -1:
        # The others may wait for ever for the one that failed, and then the job must show why.
        if failed and self.missing > 1 and self.unread_key is None:
            self.unread_key = self.futures.post.new_id()
            self.futures.unread[self.unread_key] = self.futures.post.codec.capture(result)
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
            if self.unread_key is not None:
                self.futures.unread.pop(self.unread_key, None)
        return 0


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
