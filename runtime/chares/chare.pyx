"""The base class of users' chares, and the functions that create them."""

from cpython.object cimport PyObject

from charmlike.runtime.chares.collection cimport GROUP, active_directory
from charmlike.runtime.chares.conditions cimport wait_until
from charmlike.runtime.chares.creation cimport Creator
from charmlike.runtime.chares.element cimport Element, element_of
from charmlike.runtime.chares.proxy cimport element_proxy
from charmlike.runtime.reductions.teams cimport Teams

from charmlike.runtime.chares.marks import Condition
from charmlike.runtime.errors import CharmlikeError


cdef extern from "Python.h":
    PyObject* PyEval_GetGlobals()


cdef Creator creator():
    return <Creator>active_directory(
        "chares can be created only in a running job: do it in the entry given to charm.start"
    ).creator


cdef inline int contribute(Element element, data, reducer, callback, section, bint waits) except -1:
    return (<Teams>element.collection.directory.teams).contribute(element, data, reducer, callback, section, waits)


cdef Element movable(chare):
    cdef Element element = element_of(chare)
    if element.collection.form == GROUP or element.indexless:
        raise CharmlikeError(f"{element} cannot move: only array elements and single chares do")
    return element


class Chare:
    """Derive from it to write a chare class. `Chare(cls, args, onPE)` creates one chare, and returns its proxy."""

    __module__ = "charmlike"

    def __new__(cls, *args, **keywords):
        if cls is not Chare:
            return super(Chare, cls).__new__(cls)
        if len(args) == 1 and len(keywords) == 1 and "args" in keywords:
            return creator().chare(args[0], keywords["args"], -1)
        return create_chare(*args, **keywords)

    def reduce(self, callback, data=None, reducer=None, section=None):
        """Contribute to the next reduction over this chare's collection, or over a section."""
        contribute(element_of(self), data, reducer, callback, section, False)

    def contribute(self, data, reducer, callback, section=None):
        """The same as `reduce`, with the arguments in another order."""
        contribute(element_of(self), data, reducer, callback, section, False)

    def allreduce(self, data=None, reducer=None, section=None):
        """Contribute, and return a future of the result. With no arguments it is a barrier."""
        cdef Element element = element_of(self)
        future = element.collection.directory.futures.create()
        future.origin = "an allreduce"
        contribute(element, data, reducer, future, section, True)
        return future

    def wait(self, str expression):
        """Suspend until the expression, over `self` and the module's globals, is true."""
        wait_until(element_of(self), expression, <dict>PyEval_GetGlobals())

    def ckDestroy(self):
        """Remove this chare from the job. Reductions stop counting it, and later calls to it are errors."""
        cdef Element element = element_of(self)
        element.collection.directory.creator.destroy(element)

    def migrate(self, toPe):
        """Move to that PE, as soon as none of this chare's methods is running or suspended."""
        cdef Element element = movable(self)
        element.wish = (<Creator>element.collection.directory.creator).checked_pe(toPe)
        element.unmovable = False
        if element.wish == element.collection.scheduler.post.pe and element.deferred is None:
            element.wish = -1
        elif not element.active:
            element.collection.directory.migration.arrange(element)

    def migrated(self):
        """Called on the new PE after each move."""

    def setMigratable(self, flag):
        """Allow or forbid the balancer to move this chare."""
        if flag:
            movable(self)
        element_of(self).pinned = not flag

    @property
    def migratable(self):
        cdef Element element = element_of(self)
        return not element.pinned and element.collection.form != GROUP

    def AtSync(self):
        """Say that this element is ready to be balanced. `resumeFromSync` is called when all have been."""
        cdef Element element = element_of(self)
        element.collection.directory.barrier.arrive(element)

    def _constructed(self):
        pass

    _constructed._charmlike_when = Condition(
        "its constructor has returned", lambda self: not element_of(self).constructing, None, None, 0
    )

    def _survey(self, question):
        cdef Element element = element_of(self)
        return element_proxy(element.collection, element.slot), None if question is None else question(self)


def create_chare(chare_type, args=(), onPE=-1):
    return creator().chare(chare_type, args, onPE)


def Group(chare_type, args=(), onPEs=None):
    """Create one chare on every PE, or on each of `onPEs`, and return the proxy of them all."""
    return creator().group(chare_type, args, onPEs)


def Array(chare_type, dims=None, ndims=-1, args=(), map=None, useAtSync=False):
    """Create a chare for every index within `dims`, or an empty array of `ndims` dimensions, and return its proxy."""
    return creator().array(chare_type, dims, ndims, args, map, useAtSync)


class ArrayMap(Chare):
    """Derive from it and define `procNum`, to choose where an array's elements start."""

    __module__ = "charmlike"

    def procNum(self, index):
        raise CharmlikeError(f"{type(self).__name__} must define procNum(self, index)")
