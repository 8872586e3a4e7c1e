"""Passive-target locks, in two levels and constant memory.

Each target has a reader/writer ticket lock, so requests are granted in the order they were made. The window's gate
counts writers, holders of lock_all, and wishes for it. A writer counts from when it asks, which keeps new lock_alls
out. One that sees a wish as it leaves gives way before it asks again.
"""

cimport cython

from charmlike.runtime.platform.cpu cimport ticks
from charmlike.runtime.reductions.reducers cimport NOP, SUM
from charmlike.runtime.rma.part cimport GATE, RELEASES, REQUESTS
from charmlike.runtime.rma.signals cimport ASLEEP, ONE, meets

from time import monotonic

from charmlike.runtime.errors import WindowError

cdef uint64_t WRITER = ONE, WISH = 1ULL << 22, READER = 1ULL << 43
cdef uint64_t WRITERS = WISH - WRITER, WISHES = READER - WISH, READERS = ~(READER - 1)
cdef double FIRST_PATIENCE = 0.01
cdef str BEHIND_LOCK_ALL = "an exclusive lock, behind a lock_all,"


@cython.final
cdef class Hold:
    """What a member holds on one target. Leaving a `with` block unlocks it."""

    def __enter__(self):
        if not self.exclusive and not self.shared:
            raise WindowError("this lock has been given up; call lock or lock_all in each `with` statement")

    def __exit__(self, kind, error, traceback, /):
        if self.part is None:
            self.locks.release_all()
        else:
            self.release()

    cdef int acquire(self, bint shared) except -1:
        cdef Locks locks = self.locks
        cdef Signals signals = self.part.locks
        me = locks.scheduler.waiter()
        if locks.held and (self.taker is me or locks.everything.taker is me):
            what = f"a lock on {self.part.name}" if self.taker is me else "lock_all"
            raise WindowError(f"this coroutine already holds {what}, and would wait for itself")
        if locks.patience and not shared and not locks.writing:
            locks.give_way(self.part)
        cdef uint64_t ticket, released, gate = 0, step = READER if shared else WRITER
        if locks.link is None:
            gate = 0 if shared else locks.gate.words.update(GATE, SUM, WRITER)
            ticket, released = signals.words.update(REQUESTS, SUM, step), signals.words.update(RELEASES, NOP, 0)
        elif shared:
            ticket, released = locks.link.add_each([(signals.words, REQUESTS, step), (signals.words, RELEASES, 0)])
        else:
            ticket, released, gate = locks.link.add_each(
                [(signals.words, REQUESTS, step), (signals.words, RELEASES, 0), (locks.gate.words, GATE, step)]
            )
        if gate & READERS:
            locks.patience = 0  # lock_all is getting its turns
            locks.wait(locks.gate, GATE, Goal(0, READERS), BEHIND_LOCK_ALL, self.part)
        cdef Goal turn = Goal(ticket, WRITERS if shared else WRITERS | READERS)
        if not meets(released, turn):
            locks.wait(signals, RELEASES, turn, "a shared lock" if shared else "an exclusive lock", self.part)
        self.shared += shared
        self.exclusive = not shared
        self.taker = me
        locks.held += 1
        locks.writing += not shared
        return 0

    cdef int release(self) except -1:
        cdef Locks locks = self.locks
        if not self.exclusive and not self.shared:
            raise WindowError(f"cannot unlock {self.part.name}, as this member holds no lock on it")
        if locks.link is not None:
            locks.link.flush(self.part.pe)
        self.taker = None
        locks.held -= 1
        if not self.exclusive:
            self.shared -= 1
            return self.part.locks.announce(RELEASES, READER)
        self.exclusive = False
        locks.writing -= 1
        cdef Signals signals = self.part.locks
        cdef uint64_t released, gate
        if locks.link is None:
            released, gate = signals.words.update(RELEASES, SUM, WRITER), locks.gate.words.update(GATE, SUM, -WRITER)
        else:
            released, gate = locks.link.add_each([(signals.words, RELEASES, WRITER), (locks.gate.words, GATE, -WRITER)])
        if released & ASLEEP:
            signals.ring(RELEASES)
        locks.patience = max(locks.patience, FIRST_PATIENCE) if gate & WISHES else 0
        return locks.left_gate(gate, WRITER, WRITERS)


@cython.final
cdef class Locks:
    """One member's locks in one window."""

    def __cinit__(self, Scheduler scheduler, Meter meter, Signals gate, Link link):
        self.scheduler = scheduler
        self.meter = meter
        self.gate = gate
        self.link = link
        self.holds = {}
        self.latest = self.everything = Hold.__new__(Hold)
        self.everything.locks = self

    cdef Hold look_up(self, Part part):
        cdef Hold hold = self.holds.get(part)
        if hold is None:
            hold = self.holds[part] = Hold.__new__(Hold)
            hold.locks, hold.part = self, part
        self.latest = hold
        return hold

    cdef int give_way(self, Part part) except -1:
        """Let a waiting lock_all in. The writer that keeps it out may be waiting for this one, so after a time this
        one goes on for as long, and then gives way for twice that."""
        cdef double patience = self.patience
        if monotonic() < self.next_courtesy:
            return 0
        if self.wait(self.gate, GATE, Goal(0, WISHES), BEHIND_LOCK_ALL, part, patience):
            self.patience = 0
        else:
            self.patience, self.next_courtesy = 2 * patience, monotonic() + patience
        return 0

    cdef int acquire_all(self) except -1:
        cdef Hold hold
        me = self.scheduler.waiter()
        if self.held:
            for hold in (self.everything, *self.holds.values()):
                if hold.taker is me:
                    raise WindowError(f"this coroutine cannot take lock_all while its member holds {self.describe()}")
        cdef uint64_t wish = 0, expected = 0, seen = self.gate.words.swap_if(GATE, READER, 0)
        while seen != expected:
            if seen & WRITERS:
                if not wish:
                    wish = WISH
                    seen = self.gate.words.update(GATE, SUM, wish) + wish
                self.wait(self.gate, GATE, Goal(0, WRITERS), "lock_all", None)
            expected = seen & ~WRITERS
            seen = self.gate.words.swap_if(GATE, expected + READER - wish, expected)
        if wish:
            self.left_gate(seen, WISH, WISHES)
        self.everything.shared += 1
        self.everything.taker = me
        self.held += 1
        return 0

    cdef int release_all(self) except -1:
        if not self.everything.shared:
            raise WindowError("cannot unlock_all, as this member has not called lock_all")
        if self.link is not None:
            self.link.flush_all()
        self.everything.shared -= 1
        self.everything.taker = None
        self.held -= 1
        return self.left_gate(self.gate.words.update(GATE, SUM, -READER), READER, READERS)

    cdef int left_gate(self, uint64_t before, uint64_t step, uint64_t field) except -1:
        """The last of its kind to leave wakes those who wait for that."""
        return self.gate.ring(GATE) if before & ASLEEP and before & field == step else 0

    cdef bint wait(self, Signals signals, Py_ssize_t word, Goal goal, str kind, Part part, double patience=0) except -1:
        cdef uint64_t began = ticks()
        cdef bint met = False
        if signals.spin(word, goal):
            self.meter.add(self.meter.lock_waits, began)
            return True
        with self.meter.lock_waits:
            met = signals.sleep(word, goal, Request(self, kind, part), patience)
        if self.gate is None:
            raise WindowError(f"the window was freed while this coroutine waited for {kind.rstrip(',')}")
        return met

    cdef int close(self) except -1:
        """Let go of the window's memory, although the program may still have a Hold."""
        cdef Hold hold
        for hold in self.holds.values():
            hold.part = None
        self.holds = self.gate = self.link = None
        return 0

    cdef str describe(self):
        cdef Hold hold
        held = ["lock_all"] if self.everything.shared else []
        for hold in self.holds.values():
            if hold.exclusive or hold.shared:
                held.append(f"{'an exclusive' if hold.exclusive else 'a shared'} lock on {hold.part.name}")
        return " and ".join(held[:4]) + (f" and {len(held) - 4} more" if len(held) > 4 else "")


@cython.final
cdef class Request:
    """What a coroutine waits for, put into words only if a report asks."""

    cdef Locks locks
    cdef str kind
    cdef Part part

    def __cinit__(self, Locks locks, str kind, Part part):
        self.locks, self.kind, self.part = locks, kind, part

    @property
    def alike(self):
        """A report counts those who wait at one line together, but a cycle needs each holder to be named."""
        return repr(self) if self.locks.held else "waits for a lock"

    def __repr__(self):
        wanted = f"{self.kind} on {'a window' if self.part is None else self.part.name}"
        return f"{wanted}, holding {self.locks.describe()}" if self.locks.held else wanted
