"""The thread that keeps messages leaving while the PE computes, and wakes a sleeping PE when one comes.

It never takes the GIL, and Python does not know of it.
"""

cimport cython
from cpython.ref cimport Py_DECREF, Py_INCREF
from posix.time cimport timespec

from charmlike.runtime.platform.cpu cimport fetch_and, load_relaxed, store_relaxed
from charmlike.runtime.platform.linux cimport futex_wake
from charmlike.runtime.platform.threads cimport (
    EPOLL_CTL_MOD,
    EPOLLIN,
    EPOLLONESHOT,
    MICROSECOND,
    MILLISECOND,
    POLLIN,
    epoll_ctl,
    epoll_event,
    epoll_wait,
    eventfd_read,
    eventfd_write,
    nanoseconds,
    pollfd,
    ppoll,
    pthread_create,
    pthread_join,
    pthread_mutex_lock,
    pthread_mutex_unlock,
)
from charmlike.runtime.transport.shm cimport ASLEEP
from charmlike.runtime.transport.wire cimport pause_after

import select
import signal

cdef enum:
    SHORTEST_PAUSE = 50 * MICROSECOND
    ALERT_PAUSE = MILLISECOND  # about the longest that a batch waits; after a longer pause has begun, a send rings
    LONGEST_PAUSE = 10 * MILLISECOND
    JUST_NOW = 100 * MICROSECOND

cdef enum Watched:
    BELL
    CHORES
    ARRIVALS
    WATCHED


cdef void* run_courier(void* courier) noexcept nogil:
    (<Courier>courier).run()
    return NULL


@cython.final
cdef class Courier:
    def __cinit__(self, Outbox outbox):
        self.outbox = outbox
        self.wire = outbox.wire
        # Through a set of its own, the PE can turn the watch on without waking this thread.
        self.arrivals = select.epoll()
        self.arrivals_fd = self.arrivals.fileno()
        if self.wire.arrival_fd >= 0:
            self.arrivals.register(self.wire.arrival_fd, select.EPOLLONESHOT)

    cdef int start(self, uint64_t* sleeper) except -1:
        """`sleeper` is the tail of the PE's inbox."""
        self.sleeper = sleeper
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # signals are for the PE
        cdef int error = pthread_create(&self.thread, NULL, run_courier, <void*>self)
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)
        if error:
            raise OSError(error, "cannot start the thread that sends to other hosts")
        Py_INCREF(self)
        return 0

    cdef int stop(self) except -1:
        store_relaxed(&self.stopping, True)
        eventfd_write(self.outbox.bell, 1)
        with nogil:
            pthread_join(self.thread, NULL)
        self.arrivals.close()
        Py_DECREF(self)
        return 0

    cdef void watch_for_arrival(self) noexcept nogil:
        cdef epoll_event event
        event.events = EPOLLIN | EPOLLONESHOT
        epoll_ctl(self.arrivals_fd, EPOLL_CTL_MOD, self.wire.arrival_fd, &event)

    cdef void run(self) noexcept nogil:
        cdef pollfd watched[<int>WATCHED]
        watched[<int>BELL] = pollfd(self.outbox.bell, POLLIN, 0)
        watched[<int>CHORES] = pollfd(self.wire.chore_fd, POLLIN, 0)
        watched[<int>ARRIVALS] = pollfd(self.arrivals_fd, POLLIN, 0)
        cdef timespec pause = timespec(0, 0)
        cdef epoll_event event
        cdef uint64_t rings
        while not load_relaxed(&self.stopping):
            ppoll(watched, WATCHED, &pause, NULL)
            if watched[<int>ARRIVALS].revents or load_relaxed(&self.wire.losses):
                epoll_wait(self.arrivals_fd, &event, 1, 0)  # first, or it might spend the watch for the next sleep
                if fetch_and(self.sleeper, ~<uint64_t>ASLEEP) & ASLEEP:
                    futex_wake(self.sleeper)
            if watched[<int>BELL].revents:
                eventfd_read(self.outbox.bell, &rings)
            pause.tv_nsec = self.make_round(watched[<int>CHORES].revents)

    cdef int64_t make_round(self, bint called) noexcept nogil:
        """Returns the time until the next."""
        pthread_mutex_lock(&self.outbox.lock)
        cdef int64_t pause, now = nanoseconds()
        cdef bint pe_is_at_it = now - self.outbox.pushed_at < JUST_NOW
        if not pe_is_at_it:
            self.outbox.push_all()
        if called or now - self.attended_at >= LONGEST_PAUSE // 2:
            self.attended_at = now
            self.wire.attend()
        if not self.outbox.has_work():
            pause = pause_after(now - self.outbox.left_at, ALERT_PAUSE, LONGEST_PAUSE)
        else:
            pause = pause_after(self.wire.still_for(now), ALERT_PAUSE if pe_is_at_it else SHORTEST_PAUSE, LONGEST_PAUSE)
        self.outbox.courier_resting = pause > ALERT_PAUSE
        pthread_mutex_unlock(&self.outbox.lock)
        return pause
