"""Active-target synchronization: fence, and post, start, complete and wait. Every count only grows."""

cimport cython

from charmlike.runtime.platform.cpu cimport load_acquire, ticks
from charmlike.runtime.reductions.reducers cimport NOP, SUM
from charmlike.runtime.rma.part cimport BARRIER_WORDS, COUNT, HOST, PASSED, ROW
from charmlike.runtime.rma.signals cimport ASLEEP, ONE, Goal

from functools import partial

from charmlike.runtime.errors import WindowError

cdef tuple AWAITED = ("the other members to reach a window's fence", "the other members to free a window")


@cython.final
cdef class Epochs:
    """One member's epochs in one window."""

    def __cinit__(self, Scheduler scheduler, Meter meter, site, Part me):
        self.scheduler = scheduler
        self.meter = meter
        self.link = site.link
        self.me = me
        self.host = site.host_signals
        self.members_here = site.members_here
        self.partners = site.partners
        self.starts = {}

    cdef int meet(self, Barrier barrier) except -1:
        """Complete this member's operations, and wait until all have."""
        self.scheduler.waiter()
        if self.meeting:
            raise WindowError(f"another coroutine of {self.me.name} is already in a fence or free of this window")
        if self.link is not None:
            self.link.flush_all()
        self.meetings[<int>barrier] += 1
        cdef Py_ssize_t base = <int>barrier * BARRIER_WORDS
        cdef uint64_t number = self.meetings[<int>barrier], everyone = number * self.members_here
        cdef uint64_t before = self.host.words.update(base + COUNT, SUM, ONE)
        cdef bint last = before // ONE + 1 == everyone
        cdef str awaited = AWAITED[barrier]
        self.meeting = True
        if self.partners and last:
            self.meet_other_hosts(base, number, awaited)
        elif self.partners:
            self.reach(self.host, base + PASSED, number, awaited, None)
        elif not last:
            self.reach(self.host, base + COUNT, everyone, awaited, None)
        elif before & ASLEEP:
            self.host.ring(base + COUNT)
        self.meeting = False
        return 0

    cdef int meet_other_hosts(self, Py_ssize_t base, uint64_t number, str awaited) except -1:
        """A dissemination barrier, in which the last member to arrive speaks for its host."""
        cdef Py_ssize_t step
        for step, pe in enumerate(self.partners):
            self.host.board.count_on(pe, self.host.id, HOST, base + ROW + step)
            self.reach(self.host, base + ROW + step, number, awaited, None)
        return self.host.announce(base + PASSED, ONE)

    cdef int post(self, list origins) except -1:
        if self.origins is not None:
            raise WindowError("post was called again before wait")
        self.origins = origins
        self.completions += len(origins)
        for part in origins:
            self.signal(<Part>part, ROW + self.me.rank)
        return 0

    cdef int start(self, list targets) except -1:
        self.scheduler.waiter()
        if self.targets is not None:
            raise WindowError("start was called again before complete")
        self.targets = targets
        for part in targets:
            count = self.starts[part] = self.starts.get(part, 0) + 1
            self.reach(self.me.epochs, ROW + (<Part>part).rank, count, "a post by", [part])
        return 0

    cdef int complete(self) except -1:
        if self.targets is None:
            raise WindowError("complete was called without a start")
        if self.link is not None:
            self.link.flush_all()
        targets, self.targets = self.targets, None
        for part in targets:
            self.signal(<Part>part, COUNT)
        return 0

    cdef int wait(self) except -1:
        if self.origins is None:
            raise WindowError("wait was called without a post")
        self.scheduler.waiter()
        self.reach(self.me.epochs, COUNT, self.completions, "complete to be called by", self.origins)
        self.origins = None
        return 0

    cdef bint test(self) except -1:
        if self.origins is None:
            raise WindowError("test was called without a post")
        if self.me.epochs.words.update(COUNT, NOP, 0) >= self.completions * ONE:
            self.origins = None
            return True
        # A loop of tests must let in what it waits for: an origin on this PE, or a message from another host.
        if self.scheduler.in_coroutine:
            self.scheduler.sleep(0)
        elif self.link is not None:
            self.scheduler.block("test a window that spans hosts", partial(self.host.board.services.later, 0))
        return False

    cdef int signal(self, Part part, Py_ssize_t word) except -1:
        if part.epochs is not None:
            return part.epochs.announce(word, ONE)
        return self.host.board.count_on(part.pe, self.host.id, part.rank, word)

    cdef int reach(self, Signals signals, Py_ssize_t word, uint64_t count, str awaited, list parts) except -1:
        if load_acquire(<uint64_t*>signals.words.atomic + word) >= count * ONE:
            return 0
        cdef uint64_t began = ticks()
        if not self.partners and signals.spin(word, Goal(count * ONE, 0)):
            return self.meter.add_spin(began)
        with self.meter.epoch_waits:
            signals.sleep(word, Goal(count * ONE, 0), awaited if parts is None else Peers(awaited, parts))
        return 0


@cython.final
cdef class Peers:
    """What a coroutine waits for, put into words only if a report asks."""

    cdef str awaited
    cdef list parts

    def __cinit__(self, str awaited, list parts):
        self.awaited, self.parts = awaited, parts

    def __repr__(self):
        names = ", ".join([(<Part>part).name for part in self.parts[:6]])
        return f"{self.awaited} {names}{', ...' * (len(self.parts) > 6)}"
