"""The runtime's record of one chare, and one call of a method on it."""

cimport cython
from cpython.object cimport PyObject_GenericSetAttr

from charmlike.runtime.chares.collection cimport SINGLES, SPARSE
from charmlike.runtime.chares.heaviest cimport Heaviest
from charmlike.runtime.chares.proxy cimport element_proxy
from charmlike.runtime.codec.tags cimport NONE
from charmlike.runtime.codec.writer cimport NEEDS_PICKLE, Writer
from charmlike.runtime.platform.calling cimport PyObject_Vectorcall, call_with
from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.sync.futures cimport ENDS_LOAN

import sys

from charmlike.runtime.errors import CharmlikeError
from charmlike.runtime.tracebacks import Raised

cdef object new_holding = None
cdef Element travelling = None
cdef Heaviest heaviest = Heaviest()


def hold_calls_with(holding_class):
    global new_holding
    new_holding = holding_class


cpdef set_traveller(Element element):
    """Name the chare that is being pickled or unpickled, for a move or a checkpoint."""
    global travelling
    travelling = element


cpdef Element traveller():
    return travelling


cpdef Element element_of(object chare):
    element = getattr(chare, "_charmlike", None)
    if type(element) is not Element or (<Element>element).chare is not chare:
        if type(element) is Element and (<Element>element).destroyed:
            raise CharmlikeError(f"{element} has been destroyed")
        raise CharmlikeError(
            f"this {type(chare).__name__} object is not a live chare: make chares with Chare(), Group() or Array()"
        )
    return <Element>element


@cython.final
@cython.no_gc
cdef class Element(Encodable):
    cpdef int embody(self, object chare=None) except -1:
        """Adopt the user's object, or make one that is ready for its constructor."""
        cdef Collection collection = self.collection
        if chare is None:
            chare = collection.chare_class.allocate(collection.chare_class.cls)
        self.chare = chare
        proxy = element_proxy(collection, self.slot) if collection.form == SINGLES else collection.proxy
        PyObject_GenericSetAttr(chare, "_charmlike", self)
        PyObject_GenericSetAttr(chare, "thisProxy", proxy)
        if not self.indexless:
            PyObject_GenericSetAttr(chare, "thisIndex", self.collection.index_of(self.slot))
        return 0

    cdef object order_key(self, bint among_collections):
        """What sorts results into the order of their indexes."""
        key = self.collection.index_of(self.slot) if self.collection.form == SPARSE else self.slot
        return (self.collection.id, key) if among_collections else key

    # A chare that is sent or pickled is only a copy of the object.

    cdef int encode(self, Writer writer) except -1:
        return writer.write_tag(NONE) if travelling is None or travelling is self else NEEDS_PICKLE

    def __reduce__(self):
        return type(None), ()

    def __repr__(self):
        return self.collection.name_of(self.slot)


cdef class Tally:
    """Collects the results of a broadcast on one PE."""

    cdef int add(self, object key, object result, bint failed) except -1:
        raise NotImplementedError

    cdef int skip(self) except -1:
        raise NotImplementedError


@cython.no_gc
cdef class Holding(Task):
    """A chare's calls whose conditions are false. As a task, it looks at them again."""

    cdef int hold(self, Call call) except -1:
        raise NotImplementedError


@cython.final
@cython.no_gc
cdef class Call(Activation):
    cdef int run(self) except -1:
        cdef Element element = self.element
        cdef Method method = self.method
        cdef Scheduler scheduler = element.collection.scheduler
        cdef bint constructs = method is element.collection.chare_class.constructor
        if element.destroyed:
            return self.abandon()
        if element.wish >= 0 and not element.active:
            element.deferred = element.deferred or []
            element.deferred.append(self)
            return 0
        if constructs:
            if element.chare is not None:
                return 0  # it was needed before its turn
            element.embody()
            if not element.collection.chare_class.has_constructor:
                element.constructing = False
                return 0
        if not method.activity:
            method.activity = scheduler.recorder.activity(method.label)
        self.activity = method.activity
        self.may_suspend = method.is_coro or constructs and element.indexless
        element.active += 1
        try:
            if method.condition is not None and not self.passes():
                if element.holding is None:
                    element.holding = new_holding(element)
                return (<Holding>element.holding).hold(self)
            args, self.args = self.args, None
            result = scheduler.call(self, method.name, element.chare, args, self.keywords)
        finally:
            element.active -= 1
            if constructs:
                element.constructing = False
                element.load = 0  # it will not come again
            if element.wish >= 0 and not element.active:
                element.collection.directory.migration.arrange(element)
        return self.succeed(result) if self.reply or self.tally is not None else 0

    cdef bint passes(self) except -1:
        return call_with(self.method.test, self.element.chare, self.args, self.keywords, PyObject_Vectorcall)

    cdef void paused(self, uint64_t ticks) noexcept:
        self.element.load += ticks
        heaviest.count(self.element.collection, self.element.slot, ticks)
        if self.element.holding is not None:
            self.element.collection.scheduler.ready.prepend(self.element.holding)

    cdef int succeed(self, object result) except -1:
        cdef bint sent = False
        try:
            if self.tally is not None:
                self.tally.add(self.key, result, False)
            else:
                result = (result, False) if self.relayed else result
                self.element.collection.directory.futures.send(self.reply, result, ENDS_LOAN)
            sent = True
        finally:  # unlike `except`, it costs nothing when all goes well
            if not sent and isinstance(sys.exception(), CharmlikeError):
                sys.exception().args = (f"{self.method.label} could not return its result: {sys.exception()}",)
        return 0

    cdef int fail(self, object error) except -1:
        if not self.reply and self.tally is None or not isinstance(error, Exception):
            raise error
        raised = Raised(error, self.describe(), self.element.collection.scheduler.post.pe)
        if self.tally is not None:
            return self.tally.add(self.key, raised, True)
        return self.element.collection.directory.futures.send(
            self.reply, (raised, True) if self.relayed else raised, ENDS_LOAN
        )

    cdef int abandon(self) except -1:
        """Its chare has been destroyed, which is an error unless the call came by broadcast."""
        if self.tally is not None:
            return self.tally.skip()
        if not self.relayed:
            raise CharmlikeError(f"{self.element} was destroyed before this call could run")
        return self.element.collection.directory.futures.send(self.reply, None, ENDS_LOAN) if self.reply else 0

    def describe(self):
        return f"{self.element}.{self.method.name}"
