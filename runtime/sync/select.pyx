"""Waiting for whichever of several futures and channels is ready first."""

cimport cython

from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.scheduler.tasks cimport Activation

from collections import deque

from charmlike.runtime.errors import CharmlikeError


@cython.final
cdef class Selection:
    cdef Scheduler scheduler
    cdef object arrived
    cdef set watches
    cdef Activation waiter

    def __repr__(self):
        some = "; ".join(sorted({repr((<Watch>watch).source) for watch in self.watches})[:3])
        return some if len(self.watches) == 1 else f"any of {len(self.watches)} things ({some})"


@cython.final
@cython.no_gc
cdef class Watch:
    cdef Selection selection
    cdef object source

    def __call__(self, _):
        self.selection.watches.discard(self)
        self.selection.arrived.append(self.source)
        if self.selection.waiter is not None:
            self.selection.scheduler.enqueue(self.selection.waiter)


def as_ready(Scheduler scheduler, sources):
    """Yield each once: those that are ready, and then the others as they become so."""
    cdef Selection selection = Selection()
    cdef Watch watch
    selection.scheduler = scheduler
    selection.arrived = deque()
    selection.watches = set()
    try:
        for source in sources:
            if not hasattr(type(source), "_watch"):
                raise CharmlikeError(f"only futures and channels can be waited for, not {source!r:.80}")
            if source.ready():
                selection.arrived.append(source)
                continue
            watch = Watch.__new__(Watch)
            watch.selection, watch.source = selection, source
            selection.watches.add(watch)
            source._watch(watch)
        while selection.arrived or selection.watches:
            if not selection.arrived:
                selection.waiter = scheduler.waiter()
                scheduler.suspend(selection)
                selection.waiter = None
            yield selection.arrived.popleft()
    finally:
        for watch in selection.watches:
            watch.source._unwatch(watch)
        selection.watches.clear()
