"""Waiting for a word of shared memory to change.

A waiter spins for a moment if its PE has nothing else to do. Then it sets its PE's bit in the bell, marks the word,
and suspends. Whoever changes a marked word clears the mark, empties the bell and sends those PEs a message, in that
order, so no sleeper is missed. As only messages wake a sleeper, quiescence and deadlocks are seen as they are.
"""

cimport cython

from charmlike.runtime.platform.cpu cimport load_acquire, relax, ticks
from charmlike.runtime.platform.linux cimport sched_yield
from charmlike.runtime.reductions.reducers cimport NOP
from charmlike.runtime.rma.atomics cimport BITWISE_AND, BITWISE_OR, REPLACE
from charmlike.runtime.scheduler.tasks cimport Activation, Timer

cdef double SELFISH_SPIN = 1.5e-6, LONGEST_SPIN = 20e-6


@cython.final
@cython.no_gc
cdef class Sleeper:
    cdef Activation coroutine
    cdef Goal goal


@cython.final
cdef class Signals:
    """Words that can be waited on, as one PE sees them. `site.wake(mask, key)` has the PEs of a bell call `review`."""

    def __cinit__(self, Region words, Scheduler scheduler, site, key):
        self.words = words
        self.scheduler = scheduler
        self.site = site
        self.key = key
        self.sleepers = {}

    cdef bint spin(self, Py_ssize_t word, Goal goal) noexcept:
        cdef Scheduler scheduler = self.scheduler
        cdef uint64_t* at = <uint64_t*>self.words.atomic + word
        cdef uint64_t turns = 0, began = 0
        if self.words.atomic == NULL:
            return False
        while not meets(load_acquire(at), goal):
            if not turns % 16:
                if scheduler.crowded or not scheduler.ready.is_empty() or scheduler.transport.pending():
                    return False
                if not began:
                    began = ticks()
                elif ticks() - began > LONGEST_SPIN * scheduler.ticks_per_second:
                    return False
                elif ticks() - began > SELFISH_SPIN * scheduler.ticks_per_second:
                    sched_yield()  # whoever is awaited may have been put on this core
                    continue
            turns += 1
            relax()
        return True

    cdef bint sleep(self, Py_ssize_t word, Goal goal, object awaited, double patience=0) except -1:
        """Whether the goal was met, which it is unless `patience` limits the seconds."""
        cdef Sleeper sleeper = Sleeper.__new__(Sleeper)
        sleeper.coroutine, sleeper.goal = self.scheduler.waiter(), goal
        if meets(self.arm(word), goal):
            return True
        (<list>self.sleepers.setdefault(word, [])).append(sleeper)
        cdef Timer timer = self.scheduler.after(patience, sleeper.coroutine, False) if patience else None
        self.scheduler.suspend(awaited)
        if timer is not None:
            self.scheduler.timers.cancel(timer)
            if sleeper in self.sleepers.get(word, ()):
                self.sleepers[word].remove(sleeper)
                return False
        return True

    cdef uint64_t arm(self, Py_ssize_t word) except? 0xBAD:
        self.words.update(BELL, BITWISE_OR, 1ULL << self.scheduler.post.pe % 64)
        return self.words.update(word, BITWISE_OR, ASLEEP)

    cdef int ring(self, Py_ssize_t word) except -1:
        self.words.update(word, BITWISE_AND, ~<uint64_t>ASLEEP)
        cdef uint64_t bell = self.words.update(BELL, REPLACE, 0)
        if self.scheduler.post.pes <= 64 and bell == 1ULL << self.scheduler.post.pe:
            self.review()
        else:
            self.site.wake(bell, self.key)
        return 0

    def add(self, Py_ssize_t word):
        """Count one more, for a member on another host."""
        self.announce(word, ONE)

    cpdef review(self):
        """The bell has rung: resume the sleepers whose goals are met, and set it again for the rest."""
        cdef list sleepers
        for word, sleepers in list(self.sleepers.items()):
            sleepers = self.rouse(sleepers, self.words.update(word, NOP, 0))
            if sleepers:
                sleepers = self.rouse(sleepers, self.arm(word))
            if sleepers:
                self.sleepers[word] = sleepers
            else:
                del self.sleepers[word]

    cdef list rouse(self, list sleepers, uint64_t seen):
        cdef list rest = []
        cdef Sleeper sleeper
        for sleeper in sleepers:
            if meets(seen, sleeper.goal):
                self.scheduler.enqueue(sleeper.coroutine)
            else:
                rest.append(sleeper)
        return rest
