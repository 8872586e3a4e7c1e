"""What ZeroMQ and MPI each have to do: carry frames in order between PEs, and say when they have been taken.

A frame is a batch of records or a piece of a large buffer. Nothing on a message's way needs the GIL, so a wire calls
the C library that its Python binding has loaded.
"""

from libc.stdlib cimport calloc, free
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym

from charmlike.runtime.platform.cpu cimport fetch_add

import os

from charmlike.runtime.errors import CharmlikeError

cdef enum:
    WINDOW = 4 << 20
    NARROWEST_WINDOW = 256 << 10
    ALL_WINDOWS = 64 << 20  # what a busy PE holds of others' messages, until windows are at their narrowest
    FRAME_OVERHEAD = 4096   # a library may keep a buffer for even the smallest


cdef void* c_function(object module, str name) except NULL:
    """A function of a library that this extension module is linked with."""
    cdef void* library = dlopen(os.fsencode(module.__file__), RTLD_LAZY)
    cdef void* function = dlsym(library, name.encode()) if library != NULL else NULL
    if function == NULL:
        raise CharmlikeError(f"{module.__file__} does not offer {name}; install a build that uses a shared library")
    return function


cdef class Wire:
    def __init__(self, Heap heap, int pe, int pes):
        self.heap = heap
        self.pe = pe
        self.pes = pes
        self.window = max(<int>NARROWEST_WINDOW, min(<int>WINDOW, ALL_WINDOWS // pes))
        self.arrival_fd = self.chore_fd = -1
        self.accounts = <Account*>calloc(pes, sizeof(Account))
        if self.accounts == NULL:
            raise MemoryError
        self.note_movement()

    def __dealloc__(self):
        free(self.accounts)

    cdef bint offer(self, int pe, Block* block, char* data, size_t size, bint bulk) noexcept nogil:
        """Send a frame from that block, unless the PE has a window's worth that it has not taken."""
        cdef Account* account = &self.accounts[pe]
        if account.standing != REACHABLE:
            return True
        if account.sent - account.confirmed >= self.window:
            return False
        account.sent += self.cost(size) + FRAME_OVERHEAD
        cdef bint receipt = account.sent - account.asked >= self.window // 4
        if receipt:
            account.asked = account.sent
        self.put(pe, block, data, size, bulk, receipt)
        account.sent_at = nanoseconds()
        store_relaxed(&self.moved_at, account.sent_at)
        return True

    cdef bint settle(self, int pe) noexcept nogil:
        """Whether a PE has taken everything, or never will. If not, ask for a receipt."""
        cdef Account* account = &self.accounts[pe]
        if account.standing == REACHABLE and account.asked != account.sent:
            account.asked = account.sent
            self.put(pe, NULL, NULL, 0, False, True)
        return account.standing != REACHABLE or account.confirmed == account.sent

    cdef void lose(self, int pe) noexcept nogil:
        if self.accounts[pe].standing == REACHABLE:
            self.accounts[pe].standing = LOST
            self.accounts[pe].lost_at = nanoseconds()
            fetch_add(&self.losses, 1)

    cdef size_t cost(self, size_t size) noexcept nogil:
        """How much of a frame lies at the receiver until it is taken."""
        return size

    cdef void put(self, int pe, Block* block, char* data, size_t size, bint bulk, bint receipt) noexcept nogil:
        """Start a frame on its way without waiting. A receipt confirms the account as it stands now."""

    cdef void collect(self) noexcept nogil:
        """Take in receipts, and let go of the frames that have left."""

    cdef void attend(self) noexcept nogil:
        """Do what must be done now and then, however busy the PE is."""

    cdef bint take(self, Frame* frame) noexcept nogil:
        """Find the next frame, which lasts until the next call."""
        return False

    cdef void expect(self, int source, char* target, size_t size) noexcept nogil:
        """That PE's next frame is the first piece of so many bytes. The wire may put it straight in its place."""

    cdef void stop_receiving(self) noexcept nogil:
        """From now on `take` throws frames away."""

    def cause(self, pe):
        """What is known of why a PE was lost."""
        raise NotImplementedError

    def may_close(self, settled, late):
        """Asked again and again at the end. `settled` says that all that this PE sent has been taken."""
        return settled or late

    def close(self):
        raise NotImplementedError
