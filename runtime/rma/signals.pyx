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
cdef class Switchboard:
    """A PE's Signals, as messages reach them. Those for a window that has been freed are dropped."""

    def __cinit__(self, Services services):
        self.services = services
        self.windows = {}
        self.tell, self.on_review, self.on_count = services.tell, self.review, self.count
        services.listen(self.review, self.count)

    def connect(self, id, number, Region words, pes):
        """Signals that every one of those PEs knows by that window's id and that number."""
        cdef Signals signals = Signals.__new__(Signals)
        signals.words, signals.scheduler, signals.sleepers = words, self.services.scheduler, {}
        signals.board, signals.id, signals.number, signals.pes = self, id, number, pes
        self.windows.setdefault(id, {})[number] = signals
        return signals

    def disconnect(self, id):
        self.windows.pop(id, None)

    cdef Signals find(self, object id, object number):
        cdef dict window = self.windows.get(id)
        return None if window is None else window.get(number)

    def review(self, id, number):
        cdef Signals signals = self.find(id, number)
        if signals is not None:
            signals.review()

    def count(self, id, number, Py_ssize_t word):
        cdef Signals signals = self.find(id, number)
        if signals is not None:
            signals.announce(word, ONE)

    cdef int count_on(self, int pe, object id, Py_ssize_t number, Py_ssize_t word) except -1:
        """Have a PE on another host add one to a word."""
        self.tell((pe,), self.on_count, id, number, word)
        return 0


@cython.final
cdef class Signals:
    """Words that can be waited on, as one PE sees them."""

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
                self.keep(word, [other for other in self.sleepers[word] if other is not sleeper])
                return False
        return True

    cdef uint64_t arm(self, Py_ssize_t word) except? 0xBAD:
        self.words.update(BELL, BITWISE_OR, 1ULL << self.scheduler.post.pe % 64)
        return self.words.update(word, BITWISE_OR, ASLEEP)

    cdef int ring(self, Py_ssize_t word) except -1:
        self.words.update(word, BITWISE_AND, ~<uint64_t>ASLEEP)
        cdef uint64_t bell = self.words.update(BELL, REPLACE, 0)
        cdef int bit, pe, me = self.scheduler.post.pe, pes = self.scheduler.post.pes
        if bell >> me % 64 & 1:
            self.review()
        if bell and (pes > 64 or bell != 1ULL << me):
            others = [pe for bit in range(64) if bell >> bit & 1 for pe in range(bit, pes, 64) if pe in self.pes]
            self.board.tell([pe for pe in others if pe != me], self.board.on_review, self.id, self.number)
        return 0

    cdef int review(self) except -1:
        """The bell has rung: resume the sleepers whose goals are met, and set it again for the rest."""
        cdef list sleepers
        for word, sleepers in list(self.sleepers.items()):
            sleepers = self.rouse(sleepers, self.words.update(word, NOP, 0))
            if sleepers:
                sleepers = self.rouse(sleepers, self.arm(word))
            self.keep(word, sleepers)
        return 0

    cdef int keep(self, object word, list sleepers) except -1:
        """A word with none is forgotten, as a late ring must not read one that has been freed."""
        if sleepers:
            self.sleepers[word] = sleepers
        else:
            del self.sleepers[word]
        return 0

    cdef list rouse(self, list sleepers, uint64_t seen):
        cdef list rest = []
        cdef Sleeper sleeper
        for sleeper in sleepers:
            if meets(seen, sleeper.goal):
                self.scheduler.enqueue(sleeper.coroutine)
            else:
                rest.append(sleeper)
        return rest
