# cython: binding=False
"""A member's handle on a window. Nothing here imports NumPy until a window is made."""

cimport cython

from charmlike.runtime.chares.element cimport element_of
from charmlike.runtime.chares.proxy cimport RemoteMethod, element_proxy
from charmlike.runtime.platform.widths cimport fence_all
from charmlike.runtime.rma.access cimport Access
from charmlike.runtime.rma.epochs cimport FENCE, FREE, Epochs
from charmlike.runtime.rma.link cimport Link
from charmlike.runtime.rma.locks cimport Hold, Locks
from charmlike.runtime.rma.part cimport Part

import os

from charmlike.runtime.errors import ArgumentError, WindowError
from charmlike.runtime.sync.futures import Future

cdef object find_registry = None
cdef bint forked = False


def serve_with(function):
    """`function()` gives this PE's registry."""
    global find_registry
    find_registry = function


def note_fork():
    global forked
    forked = True


cdef Window open_window(chare, section, str how, memory, dtype):
    element = element_of(chare)
    site = find_registry().open(chare, section, how, memory, dtype)
    cdef Window window = Window.__new__(Window)
    scheduler, meter = site.services.scheduler, site.registry.meter
    proxy = element_proxy(element.collection, element.slot)
    window.site, window.link, window.element = site, site.link, element
    window.members, window.rank, window.dtype = site.members, site.ranks[proxy], site.dtype
    window.access = Access(site)
    window.locks = Locks(scheduler, meter, site.part(0).locks, site.link)
    window.epochs = Epochs(scheduler, meter, site, site.part(window.rank))
    if how == "dynamic":
        from charmlike.runtime.rma.attachments import Attachments

        window.attachments = Attachments(site, site.part(window.rank))
    else:
        window.array = site.own.arrays[proxy]
    element.collection.directory.migration.anchor(element)
    window.live = True
    return window


@cython.final
cdef class Window:
    """Memory of a set of chares, which each of them can read, write and update with no help from its owner.

    A target is a member's index or proxy. An offset counts elements, or is a slice or a tuple as in NumPy.
    """

    cdef bint live
    cdef Access access
    cdef Locks locks
    cdef Epochs epochs
    cdef object site
    cdef Link link
    cdef object element
    cdef object array
    cdef object attachments
    cdef readonly tuple members
    cdef readonly Py_ssize_t rank
    cdef readonly object dtype

    def __init__(self, *args, **keywords):
        raise TypeError("windows come from Window.allocate, Window.create and Window.dynamic")

    @staticmethod
    def allocate(chare, shape, dtype=float, section=None):
        """Collective: a window in which this member has zeros of that shape."""
        return open_window(chare, section, "allocate", shape, dtype)

    @staticmethod
    def create(chare, array, section=None):
        """Collective: a window over an array that this member already has."""
        return open_window(chare, section, "create", array, None)

    @staticmethod
    def dynamic(chare, dtype=float, section=None):
        """Collective: a window with no memory until arrays are attached."""
        return open_window(chare, section, "dynamic", 0, dtype)

    cdef inline int check_live(self) except -1:
        if not self.live or forked:
            raise WindowError("a forked child of a PE cannot use windows" if forked else "this window has been freed")
        return 0

    cdef inline Epochs live_epochs(self):
        """A reference of the caller's own, as another coroutine may free the window while it waits."""
        self.check_live()
        return self.epochs

    cdef inline Part find(self, object target):
        self.check_live()
        return self.access.find(target)

    cdef list find_all(self, object targets):
        self.check_live()
        cdef list parts = [self.access.find(target) for target in targets]
        if len(parts) > 1 and len(set(parts)) < len(parts):
            return list(dict.fromkeys(parts))
        return parts

    cdef object own_attachments(self):
        self.check_live()
        if self.attachments is None:
            raise WindowError("arrays can be attached only to a window from Window.dynamic")
        return self.attachments

    @property
    def local(self):
        """This member's part."""
        if self.array is None:
            self.check_live()
            raise WindowError("a dynamic window has no part of its own; use the arrays that were attached")
        return self.array

    def view(self, target):
        """The part of a member on this host, as an array."""
        cdef Part part = self.find(target)
        return self.site.view(part)

    def is_near(self, target):
        """Whether that member is on this host."""
        return self.find(target).epochs is not None

    def attach(self, array):
        """Expose an array. Returns its address, to which others add an element's number to make an offset."""
        return self.own_attachments().attach(array)

    def detach(self, array):
        self.own_attachments().detach(array)

    def free(self):
        """Collective. Arrays keep their values, and the member may move again."""
        self.check_live()
        if self.locks.held:
            raise WindowError(f"cannot free the window while this member holds {self.locks.describe()}")
        self.epochs.meet(FREE)
        site = self.site
        if site.how == "create":
            site.detach_views()
            self.epochs.meet(FREE)
        if self.attachments is not None:
            self.attachments.detach_all()
        self.locks.close()
        self.live = False
        self.locks = self.epochs = self.site = self.link = self.array = self.attachments = None
        meter = site.registry.meter
        site.leave()
        meter.update_profile()  # the job may be about to end
        self.element.collection.directory.migration.weigh_anchor(self.element)

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback):
        # The others may never come to free it, and waiting for them would hide the exception.
        if kind is None and self.live:
            self.free()

    def __repr__(self):
        state = "freed " if not self.live else ""
        return f"<{state}window of {self.dtype} with {len(self.members):,} member(s), as {self.element} has it>"

    def __reduce__(self):
        if not self.live:
            return freed_window, (self.members, self.rank, self.dtype)
        raise ArgumentError("a live window cannot be sent or saved: each member has its own, from the collective call")

    # Operations

    def put(self, data, target, offset=0):
        """Write. The data is captured at the call, and is at the target after the next flush."""
        cdef Part part = self.find(target)
        self.access.put(data, part, offset)

    def get(self, out, target, offset=0):
        """Read into `out`, and return it."""
        cdef Part part = self.find(target)
        self.access.get(out, part, offset, None)
        return out

    def accumulate(self, data, target, offset=0, op=None):
        """Combine the data into the target, each element atomically. `op` is Reducer.sum unless given."""
        cdef Part part = self.find(target)
        self.access.accumulate(data, part, offset, op)

    def get_accumulate(self, data, out, target, offset=0, op=None):
        """Accumulate, and return `out` with what was there before."""
        cdef Part part = self.find(target)
        self.access.get_accumulate(data, out, part, offset, op, None)
        return out

    def fetch_and_op(self, value, target, offset=0, op=None):
        """Update one element atomically, and return what was there."""
        cdef Part part = self.find(target)
        return self.access.fetch_and_op(value, part, offset, op)

    def compare_and_swap(self, new, expected, target, offset=0):
        """Write one element if it has the bits of `expected`, and return what was there."""
        cdef Part part = self.find(target)
        return self.access.compare_and_swap(new, expected, part, offset)

    def rput(self, data, target, offset=0):
        """Put, and return a future that is ready when the data is there."""
        cdef Part part = self.find(target)
        self.access.put(data, part, offset)
        return self.when_complete(part)

    def rget(self, out, target, offset=0):
        """Begin a get, and return a future of `out`."""
        cdef Part part = self.find(target)
        future = Future()
        self.access.get(out, part, offset, future)
        return future

    def raccumulate(self, data, target, offset=0, op=None):
        cdef Part part = self.find(target)
        self.access.accumulate(data, part, offset, op)
        return self.when_complete(part)

    def rget_accumulate(self, data, out, target, offset=0, op=None):
        cdef Part part = self.find(target)
        future = Future()
        self.access.get_accumulate(data, out, part, offset, op, future)
        return future

    cdef object when_complete(self, Part part):
        future = Future()
        fence_all()
        self.access.finish(part, [], future, None)
        return future

    def put_notify(self, data, target, offset, method, /, *args, **keywords):
        """Put, and once the data is there call the target's method of that name, or any proxy's method."""
        cdef Part part = self.find(target)
        if isinstance(method, str):
            method = getattr(self.site.seats[part.rank].proxy, method)
        if type(method) is not RemoteMethod:
            raise ArgumentError(f"put_notify needs a method's name or a proxy's method, not {method!r:.80}")
        self.access.put(data, part, offset)
        if self.link is not None:
            self.link.flush(part.pe)
        return method(*args, **keywords)

    # Synchronization

    def flush(self, target):
        """Complete this member's operations on that target."""
        cdef Part part = self.find(target)
        fence_all()
        if self.link is not None:
            self.link.flush(part.pe)

    def flush_all(self):
        self.check_live()
        fence_all()
        if self.link is not None:
            self.link.flush_all()

    def flush_local(self, target):
        """Data is captured at the call, so this has only to complete what `rget` and its like have begun."""
        self.flush(target)

    def flush_local_all(self):
        self.flush_all()

    def sync(self):
        """Order this member's own loads and stores, through `local` and views, with other members' operations."""
        self.check_live()
        fence_all()

    def fence(self):
        """Collective: complete every member's operations."""
        self.live_epochs().meet(FENCE)

    def post(self, origins):
        """Let those members access this one's part, until `wait`."""
        parts = self.find_all(origins)
        self.epochs.post(parts)

    def start(self, targets):
        """Wait until those members have posted to this one."""
        parts = self.find_all(targets)
        self.live_epochs().start(parts)

    def complete(self):
        """Complete the operations since `start`, and tell its targets."""
        self.live_epochs().complete()

    def wait(self):
        """Wait until the origins given to `post` have called `complete`."""
        self.live_epochs().wait()

    def test(self):
        """End the post and return True if `wait` would return at once. If not, other methods may run meanwhile."""
        return self.live_epochs().test()

    def lock(self, target, bint shared=False):
        """Wait for a lock on the target's part. The result, in a `with` statement, unlocks it."""
        cdef Part part = self.find(target)
        cdef Hold hold = self.locks.on(part)
        hold.acquire(shared)
        return hold

    def unlock(self, target):
        """Flush, and give up the lock."""
        cdef Part part = self.find(target)
        self.locks.on(part).release()

    def lock_all(self):
        """Wait for a shared lock on every part. The result, in a `with` statement, unlocks them."""
        self.check_live()
        cdef Locks locks = self.locks
        locks.acquire_all()
        return locks.everything

    def unlock_all(self):
        self.check_live()
        self.locks.release_all()


def freed_window(members, rank, dtype):
    """So that a chare which still has one as an attribute can move, or be saved."""
    cdef Window window = Window.__new__(Window)
    window.members, window.rank, window.dtype = members, rank, dtype
    return window


os.register_at_fork(after_in_child=note_fork)
