"""The last few percent: the slowest PE gives a chare away, or swaps it for a lighter one, again and again."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

import numpy as np

from charmlike.lb.board cimport Board
from charmlike.lb.rooms cimport Rooms
from charmlike.lb.tournament cimport Tournament

cdef enum:
    NONE = -1
    PARTNERS = 128  # How many of the roomiest PEs the slowest one asks before it gives up.
    # The chares that may be looked at in all, which keeps the time linear when the goal is out of reach.
    BASE_EFFORT = 4_000_000
    EFFORT_PER_CHARE = 30

cdef double LEAST_GAIN = 1e-3  # Of the goal: less is not worth two moves.

cdef struct Trade:
    Py_ssize_t given, taken, partner
    double time  # Of the slower of the two PEs afterwards.


def trade(Board board not None, double goal):
    """Lower the slowest PE's time until it reaches `goal` or no trade helps."""
    if board.peak() > goal:
        Market(board, goal).run()


@cython.final
cdef class Market:
    cdef Board board
    cdef double goal
    cdef Py_ssize_t effort
    cdef Tournament times
    cdef Rooms rooms
    cdef int64_t[::1] first, following  # Each PE's movable chares, as a linked list.

    def __cinit__(self, Board board, double goal):
        cdef Py_ssize_t chare, pe
        self.board, self.goal = board, goal
        self.effort = BASE_EFFORT + EFFORT_PER_CHARE * board.chares
        self.times, self.rooms = Tournament(board.pes), Rooms(board.loads.hosts)
        self.first, self.following = np.empty(board.pes, np.int64), np.empty(board.chares, np.int64)
        for pe in range(board.pes):
            self.first[pe] = NONE
            self.rank(pe)
        for chare in range(board.chares):
            if board.may_move(chare):
                self.link(chare)

    cdef void rank(self, Py_ssize_t pe) noexcept:
        self.times.set(pe, self.board.time(pe))
        self.rooms.set(pe, self.board.room(pe, self.goal))

    cdef void link(self, Py_ssize_t chare) noexcept:
        self.following[chare] = self.first[self.board.where[chare]]
        self.first[self.board.where[chare]] = chare

    cdef void move(self, Py_ssize_t chare, Py_ssize_t pe) noexcept:
        cdef int64_t* pointer = &self.first[self.board.where[chare]]
        while pointer[0] != chare:
            pointer = &self.following[pointer[0]]
            self.effort -= 1
        pointer[0] = self.following[chare]
        self.board.move(chare, pe)
        self.link(chare)

    cdef void run(self) noexcept:
        cdef Py_ssize_t slowest = self.times.best()
        cdef Trade best
        while self.board.time(slowest) > self.goal:
            best.given = NONE
            if self.rooms.several_hosts:
                # A trade on the host will do if it gets half way to the goal.
                best = self.find(slowest, True, max(LEAST_GAIN * self.goal, (self.board.time(slowest) - self.goal) / 2))
            if best.given == NONE:
                best = self.find(slowest, False, LEAST_GAIN * self.goal)
            if best.given == NONE:
                return
            self.move(best.given, best.partner)
            if best.taken != NONE:
                self.move(best.taken, slowest)
            self.rank(slowest)
            self.rank(best.partner)
            slowest = self.times.best()

    cdef Trade find(self, Py_ssize_t slowest, bint near, double least_gain) noexcept:
        """The best trade with the roomiest PE that has one."""
        cdef Trade best = Trade(NONE, NONE, NONE, self.board.time(slowest) - least_gain)
        cdef Py_ssize_t[PARTNERS] asked
        cdef Py_ssize_t partner, count = 0
        cdef Py_ssize_t most = min(PARTNERS, self.rooms.count_near(slowest) if near else self.board.pes)
        while best.given == NONE and count < most and self.effort > 0:
            partner = asked[count] = self.rooms.best_near(slowest) if near else self.rooms.best()
            count += 1
            self.rooms.set(partner, -INFINITY)
            self.effort -= 32
            if self.board.time(partner) < best.time:
                self.bargain(slowest, partner, &best)
        for partner in asked[:count]:
            self.rank(partner)
        return best

    cdef void bargain(self, Py_ssize_t slowest, Py_ssize_t partner, Trade* best) noexcept:
        cdef Py_ssize_t given, taken = NONE, next_taken = self.first[partner]
        cdef double high = self.board.time(slowest), high_pace = 1 / self.board.speeds[slowest]
        cdef double low = self.board.time(partner), low_pace = 1 / self.board.speeds[partner]
        cdef double returned = 0, shifted, time
        # Taking nothing back is tried first, as that is one move and a swap is two.
        while True:
            given = self.first[slowest]
            while given != NONE:
                shifted = self.board.work[given] - returned
                time = max(high - shifted * high_pace, low + shifted * low_pace)
                if time < best.time:
                    best[0] = Trade(given, taken, partner, time)
                given = self.following[given]
                self.effort -= 1
            if next_taken == NONE or self.effort <= 0 or (best.given != NONE and best.time <= self.goal):
                return
            taken, next_taken = next_taken, self.following[next_taken]
            returned = self.board.work[taken]
