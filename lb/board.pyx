"""A placement being worked on, with each PE's load kept up to date."""

cimport cython
from libc.math cimport INFINITY

import numpy as np


@cython.final
cdef class Board:
    """Work and load are seconds at full speed; a PE's time is its load over its speed.

    `fixed` is the load that cannot leave each PE, and `floor` a time that no placement's slowest PE can beat.
    """

    def __cinit__(self, loads, work, movable):
        self.loads = loads
        self.placement = loads.placement.copy()
        self.work, self.movable = work, movable
        self.home, self.where, self.speeds = loads.placement, self.placement, loads.speeds
        self.chares, self.pes = self.home.shape[0], self.speeds.shape[0]
        if not self.work.shape[0] == self.movable.shape[0] == self.chares:
            raise ValueError("work and movable must have one value for each chare")
        self.fixed = loads.background * loads.speeds
        self.load = np.zeros(self.pes)

        cdef Py_ssize_t chare, pe, count = 0
        cdef double amount, total = 0, lightest = INFINITY, heaviest = 0
        for chare in range(self.chares):
            amount = self.work[chare]
            if self.may_move(chare):
                self.load[self.home[chare]] += amount
                count += 1
                total += amount
                lightest = min(lightest, amount)
                heaviest = max(heaviest, amount)
            else:
                self.fixed[self.home[chare]] += amount
        for pe in range(self.pes):
            self.load[pe] += self.fixed[pe]
        self.mean_work = total / max(count, 1)
        self.floor = self.find_floor(count, total, lightest, heaviest) if count else self.peak()

    cdef double find_floor(self, Py_ssize_t count, double total, double lightest, double heaviest) noexcept:
        # Some PE takes the heaviest chare, and some PE takes at least its share by number.
        cdef double lump = max(heaviest, lightest * ((count + self.pes - 1) // self.pes))
        cdef double with_lump = INFINITY, most_fixed = 0, speed = 0
        cdef Py_ssize_t pe
        for pe in range(self.pes):
            with_lump = min(with_lump, (self.fixed[pe] + lump) / self.speeds[pe])
            most_fixed = max(most_fixed, self.fixed[pe] / self.speeds[pe])
            total += self.fixed[pe]
            speed += self.speeds[pe]
        return max(total / speed, with_lump, most_fixed)

    cpdef double peak(self) noexcept:
        """The slowest PE's time."""
        cdef double slowest = 0
        cdef Py_ssize_t pe
        for pe in range(self.pes):
            slowest = max(slowest, self.time(pe))
        return slowest

    def adopt(self, const int64_t[::1] placement):
        """Put every chare where `placement` says."""
        cdef Py_ssize_t chare
        if placement.shape[0] != self.chares:
            raise ValueError("placement must have one PE for each chare")
        for chare in range(self.chares):
            if not 0 <= placement[chare] < self.pes:
                raise ValueError(f"there is no PE {placement[chare]}")
            if placement[chare] != self.where[chare]:
                self.move(chare, placement[chare])

    def undo_needless_moves(self):
        """Send chares home wherever that leaves the slowest PE no slower."""
        cdef double limit = self.peak() * (1 + 1e-12)
        cdef Py_ssize_t chare
        for chare in range(self.chares):
            if self.where[chare] != self.home[chare] and self.work[chare] <= self.room(self.home[chare], limit):
                self.move(chare, self.home[chare])
