"""The thread that calls MPI for a PE while it has windows that span hosts. It never takes the GIL.

Many MPIs carry out an operation only while its target is inside MPI, and they have nothing to sleep on. So this
thread naps until an origin knocks, by putting a byte at its door, and then polls for as long as the knocking goes on.
"""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from posix.time cimport nanosleep, timespec

from charmlike.runtime.platform.cpu cimport load_relaxed, store_relaxed
from charmlike.runtime.platform.linux cimport sched_yield
from charmlike.runtime.platform.threads cimport MICROSECOND, MILLISECOND, nanoseconds, pthread_create, pthread_join
from charmlike.runtime.transport.wire cimport c_function, pause_after

import atexit
import mmap
import os
import signal

from mpi4py import MPI

ctypedef int (*Probe)(int pe, int tag, uintptr_t group, int* found, void* status) noexcept nogil
cdef Probe iprobe = <Probe>c_function(MPI, "MPI_Iprobe")
cdef uintptr_t WORLD = MPI.COMM_WORLD.handle
cdef int ANY_SOURCE = MPI.ANY_SOURCE

cdef enum:
    UNUSED_TAG = 32767
    POLLING = KNOCK_PERIOD + MILLISECOND  # after a knock
    LONGEST_TURN = 50 * MICROSECOND
    SHORTEST_NAP = 500 * MICROSECOND
    LONGEST_NAP = 4 * MILLISECOND


cdef void* run_progress(void* progress) noexcept nogil:
    (<Progress>progress).run()
    return NULL


@cython.final
cdef class Progress:
    def __cinit__(self):
        self.door = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE)
        cdef unsigned char[::1] view = self.door
        self.knock = <uint64_t*>&view[0]
        self.links = set()
        self.pid = os.getpid()
        atexit.register(self.finish)

    def add(self, link):
        cdef int error
        if not self.links:
            self.stopping = False
            usual = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # signals are for the PE
            error = pthread_create(&self.thread, NULL, run_progress, <void*>self)
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)
            if error:
                raise OSError(error, "cannot start the thread that serves windows")
        self.links.add(link)

    def remove(self, link):
        self.links.remove(link)
        if not self.links:
            store_relaxed(&self.stopping, True)
            with nogil:
                pthread_join(self.thread, NULL)

    def finish(self):
        """Before MPI is finalized."""
        if os.getpid() == self.pid:
            for link in list(self.links):
                self.remove(link)

    cdef void run(self) noexcept nogil:
        cdef uint64_t status[16]
        cdef uint64_t calls = 0
        cdef int found
        cdef int64_t now, yielded_at = 0, knocked_at = nanoseconds()
        cdef timespec nap = timespec(0, 0)
        while not load_relaxed(&self.stopping):
            iprobe(ANY_SOURCE, UNUSED_TAG, WORLD, &found, status)
            now = nanoseconds()
            if load_relaxed(self.knock):
                store_relaxed(self.knock, 0)
                knocked_at = now
            if now - knocked_at >= POLLING or load_relaxed(&self.calls) != calls:
                nap.tv_nsec = pause_after(now - knocked_at, SHORTEST_NAP, LONGEST_NAP)
                calls = load_relaxed(&self.calls)
                nanosleep(&nap, NULL)
            elif now - yielded_at > LONGEST_TURN:  # its PE may want the core
                sched_yield()
                yielded_at = nanoseconds()
