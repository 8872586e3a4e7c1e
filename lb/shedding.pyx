"""Moving chares off overloaded PEs, in one sweep from the heavy chares to the light ones."""

cimport cython
from libc.math cimport M_SQRT2, ilogb
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memset

import numpy as np

from charmlike.lb.board cimport Board
from charmlike.lb.rooms cimport Rooms

# Chares lighter than this share of a PE's time pack well in any order, so they are taken in the order of the array.
cdef double SMALL = 1.0 / 16

cdef enum:
    UNMOVABLE = 255

cdef enum Reach:
    NEIGHBOUR  # The PE of an adjacent chare, on the same host.
    HOST
    ANYWHERE


def shed(Board board not None, double limit, double fill, bint evict):
    """Bring each PE's time under `limit`, as far as one sweep can, by filling others up to `fill`.

    With `evict`, a chare that fits nowhere may take the place of lighter ones, which then move in their turn.
    """
    cdef Shedder shedder = Shedder(board, limit, fill)
    for chares in by_weight_class(board, limit):
        shedder.offer(chares[::-1], NEIGHBOUR)
        shedder.offer(chares, NEIGHBOUR)
        if shedder.rooms.several_hosts:
            shedder.offer(chares, HOST)
        shedder.offer(chares, ANYWHERE)
        if evict:
            shedder.settle(chares)


def deal(Board board not None):
    """Place every movable chare afresh: the heaviest first, each on the PE with the most room."""
    deal_onto(board, np.flatnonzero(board.movable), board.fixed.copy(), board.floor, False)


cdef list by_weight_class(Board board, double limit):
    """The movable chares in classes that span a factor of two, the heaviest class first, each in array order."""
    if board.mean_work == 0:
        return []
    # The mean lies midway between two edges, so that noise does not split chares of one size between classes.
    cdef double edge = 2 * M_SQRT2 * board.mean_work
    while edge > SMALL * limit and edge > board.mean_work / 64:
        edge /= 2
    cdef uint8_t[::1] classes = np.empty(board.chares, np.uint8)
    cdef Py_ssize_t[UNMOVABLE + 1] sizes
    memset(sizes, 0, sizeof(sizes))
    cdef Py_ssize_t chare, size, start = 0
    for chare in range(board.chares):
        if not board.may_move(chare):
            classes[chare] = UNMOVABLE
        elif board.work[chare] < edge:
            classes[chare] = UNMOVABLE - 1
        else:
            classes[chare] = UNMOVABLE - 2 - min(ilogb(board.work[chare] / edge), UNMOVABLE - 2)
        sizes[classes[chare]] += 1
    order = np.argsort(classes.base, kind="stable")
    groups = []
    for size in sizes[:UNMOVABLE]:
        if size:
            groups.append(order[start:start + size])
            start += size
    return groups


cdef deal_onto(Board board, chares, double[::1] taken, double limit, bint prefer_home):
    """Put `chares`, the heaviest first, on the PEs where `taken` leaves the most room, and add them to it."""
    cdef const int64_t[::1] order = chares[np.argsort(-np.asarray(board.work)[chares])]
    cdef Rooms rooms = Rooms(board.loads.hosts)
    cdef Py_ssize_t position, chare, pe, home, near
    cdef double work
    for pe in range(board.pes):
        rooms.set(pe, limit * board.speeds[pe] - taken[pe])
    for position in range(order.shape[0]):
        chare = order[position]
        pe, home, work = rooms.best(), board.where[chare], board.work[chare]
        if prefer_home and rooms.several_hosts:
            near = rooms.best_near(home)
            if taken[near] + work <= max(limit, (taken[pe] + work) / board.speeds[pe]) * board.speeds[near]:
                pe = near
        if prefer_home and (taken[home] + work) / board.speeds[home] <= (taken[pe] + work) / board.speeds[pe]:
            pe = home
        taken[pe] += work
        rooms.set(pe, limit * board.speeds[pe] - taken[pe])
        board.move(chare, pe)


@cython.final
cdef class Shedder:
    cdef Board board
    cdef double limit, fill
    cdef Rooms rooms
    # The load that stays: what is fixed, and the classes already swept.
    cdef double[::1] settled

    def __cinit__(self, Board board, double limit, double fill):
        self.board, self.limit, self.fill = board, limit, fill
        self.settled = board.fixed.copy()
        self.rooms = Rooms(board.loads.hosts)
        self.rank_all()

    cdef inline void rank(self, Py_ssize_t pe) noexcept:
        self.rooms.set(pe, self.board.room(pe, self.fill))

    cdef void rank_all(self) noexcept:
        cdef Py_ssize_t pe
        for pe in range(self.board.pes):
            self.rank(pe)

    cdef void offer(self, const int64_t[:] chares, Reach reach) noexcept:
        """Move those of `chares` that are on an overloaded PE and fit on another within reach."""
        cdef Board board = self.board
        cdef Py_ssize_t position, chare, source, target, latest = -1
        for position in range(chares.shape[0]):
            chare = chares[position]
            source = board.where[chare]
            if board.room(source, self.limit) >= 0:
                continue
            # A chare far heavier than the excess would open a gap that others then have to move into.
            if 2 * (board.load[source] - board.floor * board.speeds[source]) < board.work[chare]:
                continue
            target = self.destination(chare, latest, reach)
            if target >= 0:
                board.move(chare, target)
                self.rank(source)
                self.rank(target)
                latest = target

    cdef Py_ssize_t destination(self, Py_ssize_t chare, Py_ssize_t latest, Reach reach) noexcept:
        cdef Py_ssize_t pe, source = self.board.where[chare]
        if chare > 0 and self.takes(self.board.where[chare - 1], chare, reach):
            return self.board.where[chare - 1]
        if chare + 1 < self.board.chares and self.takes(self.board.where[chare + 1], chare, reach):
            return self.board.where[chare + 1]
        if reach == NEIGHBOUR:
            return -1
        if latest >= 0 and self.takes(latest, chare, reach):
            return latest
        pe = self.rooms.best_near(source) if reach == HOST else self.rooms.best()
        return pe if self.takes(pe, chare, reach) else -1

    cdef inline bint takes(self, Py_ssize_t pe, Py_ssize_t chare, Reach reach) noexcept:
        if self.board.work[chare] > self.board.room(pe, self.fill):
            return False
        return reach == ANYWHERE or self.rooms.near(pe, self.board.where[chare])

    cdef settle(self, const int64_t[::1] chares):
        """Fix `chares` in place, but for those that overload their PE even if every lighter chare leaves it."""
        cdef Board board = self.board
        cdef Py_ssize_t position, chare, pe
        cdef list misfits = []
        for position in range(chares.shape[0]):
            chare = chares[position]
            pe = board.where[chare]
            if self.settled[pe] + board.work[chare] <= self.limit * board.speeds[pe]:
                self.settled[pe] += board.work[chare]
            else:
                misfits.append(chare)
        if misfits:
            deal_onto(board, np.array(misfits), self.settled, self.fill, True)
            self.rank_all()
