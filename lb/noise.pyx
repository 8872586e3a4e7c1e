"""Telling a chare's work from the noise in its timing."""

cimport cython
from libc.math cimport INFINITY, fabs, sqrt
from libc.stdint cimport int64_t

import numpy as np

cdef double SPIKE = 0.02  # The most seconds that being descheduled is taken to add to a chare.
cdef double ALIKE = 0.25  # Chares all within this share of their mean may be doing the same work.
cdef double LASTING = 0.04  # They are not if one PE's chares are off the mean by this share, two rounds running.
cdef double DRIFT = 3.3  # Standard deviations by which neighbours' changes must agree to be more than chance.

cdef enum:  # The columns of the sums by PE.
    COUNT
    NOW
    BEFORE


@cython.final
cdef class Readings:
    """Each chare's work, in seconds at full speed, with what could be noise taken out.

    now, before: this round and the last, to judge a plan by. They are one array if the last tells nothing more.
    expected: the best guess at the next round, to make a plan from.
    jitter: the share by which the chares' times changed between the rounds.
    unrest: the same for whole PEs, leaving out a change that they all share.
    drifting: whether neighbours changed together, beyond what their PE's pace explains.
    complete: whether every chare has a history.
    """

    cdef readonly object now, before, expected
    cdef readonly double jitter, unrest
    cdef readonly bint drifting, complete
    cdef const int64_t[::1] placement
    cdef Py_ssize_t chares, pes

    def __cinit__(self, loads):
        self.placement = loads.placement
        self.chares, self.pes = self.placement.shape[0], loads.pes
        self.now, self.before = np.empty(self.chares), np.empty(self.chares)
        cdef double[::1] now = self.now, before = self.before
        cdef Py_ssize_t unknown = self.read(loads, now, before)
        self.complete = unknown == 0
        self.expected = self.now
        if self.complete:
            # Before trimming, which makes neighbours agree.
            self.drifting = self.changed_together(now, before)
        if unknown < self.chares:
            self.trim_lone_changes(now, before)
        if unknown:
            # A chare with no history that stands out may well be heavy: plan for that, but do not move for that alone.
            self.expected = self.now.copy()
            self.trim_newcomers(now, before)
        cdef double common = common_work(now)
        cdef double[:, ::1] sums = self.sum_by_pe(now, before, False)
        self.unrest = self.change_of_pes(sums)
        if common and not (unknown < self.chares and self.difference_lasts(sums)):
            self.expected = self.now
            self.now = self.before = np.empty(self.chares)
            self.now.fill(common)
        elif unknown == self.chares:
            self.before = self.now

    cdef Py_ssize_t read(self, loads, double[::1] now, double[::1] before) except -1:
        """Fill in both rounds, with -1 for an unknown history, and count those."""
        cdef const double[::1] seconds = loads.seconds, speeds = loads.speeds, history = loads.history
        cdef bint has_history = loads.history is not None
        cdef Py_ssize_t chare, unknown = 0
        cdef double speed
        for chare in range(self.chares):
            speed = speeds[self.placement[chare]]
            now[chare] = seconds[chare] * speed
            if has_history and 0 <= history[chare] < INFINITY:
                before[chare] = history[chare] * speed
            else:
                before[chare] = -1
                unknown += 1
        return unknown

    cdef void trim_lone_changes(self, double[::1] now, double[::1] before) noexcept:
        """Take spikes out of both rounds. A spike strikes one chare; real change shows in its neighbours too."""
        cdef double left = 0, rise = rise_of(now, before, 0), right, changed = 0, total = 0
        cdef Py_ssize_t chare
        for chare in range(self.chares):
            right = rise_of(now, before, chare + 1)
            if before[chare] >= 0:
                now[chare] -= min(positive(rise - positive(max(left, right))), SPIKE)
                before[chare] -= min(positive(-rise - positive(max(-left, -right))), SPIKE)
                changed += fabs(rise)
                total += now[chare]
            left, rise = rise, right
        self.jitter = changed / total if total else 0

    cdef trim_newcomers(self, double[::1] now, double[::1] before):
        """Of each PE's chares with no history, trim the one that stands highest above its neighbours."""
        cdef double[::1] heights = np.zeros(self.pes)
        cdef int64_t[::1] suspects = np.empty(self.pes, np.int64)
        cdef Py_ssize_t chare, pe, last = self.chares - 1
        cdef double height
        for chare in range(self.chares):
            if before[chare] < 0:
                before[chare] = now[chare]
                height = now[chare] - max(now[chare - 1] if chare else 0, now[chare + 1] if chare < last else 0)
                pe = self.placement[chare]
                if height > heights[pe]:
                    heights[pe], suspects[pe] = height, chare
        for pe in range(self.pes):
            if heights[pe]:
                now[suspects[pe]] -= min(heights[pe], SPIKE)
                before[suspects[pe]] = now[suspects[pe]]

    cdef double[:, ::1] sum_by_pe(self, double[::1] now, double[::1] before, bint gradual_only):
        cdef double[:, ::1] sums = np.zeros((self.pes, 3))
        cdef Py_ssize_t chare, pe
        for chare in range(self.chares):
            if gradual_only and not gradual(now[chare], before[chare]):
                continue
            pe = self.placement[chare]
            sums[pe, COUNT] += 1
            sums[pe, NOW] += now[chare]
            sums[pe, BEFORE] += before[chare]
        return sums

    cdef bint changed_together(self, double[::1] now, double[::1] before) except -1:
        # Leaps are left out, or one spike would drown every other change.
        cdef double[:, ::1] sums = self.sum_by_pe(now, before, True)
        cdef double change, previous = 0, product, agreement = 0, spread = 0
        cdef Py_ssize_t chare, pe
        for chare in range(self.chares):
            if not gradual(now[chare], before[chare]):
                continue
            pe = self.placement[chare]
            change = now[chare] - before[chare] * sums[pe, NOW] / sums[pe, BEFORE]
            product = change * previous
            agreement += product
            spread += product * product
            previous = change
        return agreement > DRIFT * sqrt(spread)

    cdef double change_of_pes(self, double[:, ::1] sums) noexcept:
        cdef double total_now = 0, total_before = 0, changed = 0
        cdef Py_ssize_t pe
        for pe in range(self.pes):
            total_now += sums[pe, NOW]
            total_before += sums[pe, BEFORE]
        if not (total_now and total_before):
            return 0
        for pe in range(self.pes):
            changed += fabs(sums[pe, NOW] / total_now - sums[pe, BEFORE] / total_before)
        return changed

    cdef bint difference_lasts(self, double[:, ::1] sums) noexcept:
        cdef double mean_now = 0, mean_before = 0, off_now, off_before
        cdef Py_ssize_t pe
        for pe in range(self.pes):
            mean_now += sums[pe, NOW] / self.chares
            mean_before += sums[pe, BEFORE] / self.chares
        for pe in range(self.pes):
            if sums[pe, COUNT] and mean_before:
                off_now = sums[pe, NOW] / (sums[pe, COUNT] * mean_now) - 1
                off_before = sums[pe, BEFORE] / (sums[pe, COUNT] * mean_before) - 1
                if min(off_now, off_before) > LASTING or max(off_now, off_before) < -LASTING:
                    return True
        return False


cdef inline bint gradual(double now, double before) noexcept:
    return now < 2 * before and before < 2 * now


cdef inline double positive(double value) noexcept:
    # Without a branch, which noise would make unpredictable.
    return 0.5 * (value + fabs(value))


cdef inline double rise_of(double[::1] now, double[::1] before, Py_ssize_t chare) noexcept:
    return now[chare] - before[chare] if chare < now.shape[0] and before[chare] >= 0 else 0


cdef double common_work(double[::1] work) noexcept:
    """The mean if the chares are alike, else 0."""
    cdef double total = 0, least = INFINITY, most = 0
    cdef Py_ssize_t chare
    for chare in range(work.shape[0]):
        total += work[chare]
        least = min(least, work[chare])
        most = max(most, work[chare])
    cdef double mean = total / max(work.shape[0], 1)
    return mean if least >= mean * (1 - ALIKE) and most <= mean * (1 + ALIKE) else 0
