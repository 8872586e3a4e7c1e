"""Finds a PE's heaviest chares for the profile by sampling, so that idle time and idle chares cost nothing."""

cimport cython

from charmlike.runtime.chares.collection cimport GROUP
from charmlike.runtime.profile.recorder cimport Recorder

from time import monotonic

cdef double SECONDS_BETWEEN_SAMPLES = 200e-6
cdef double SECONDS_BETWEEN_MARKS = 0.5
cdef double LEAST_SHARE = 0.01  # of the time; less is too few samples to tell
cdef int MOST_NAMED = 6


@cython.final
cdef class Heaviest:
    def __cinit__(self):
        self.ticks = {}

    cdef int sample(self, Collection collection, uint64_t slot, int64_t ticks) except -1:
        """A stretch that is longer than the gap counts exactly. A shorter one counts a gap for each sample in it."""
        cdef Recorder recorder = collection.scheduler.recorder
        cdef int64_t weight = 0
        if not self.gap:
            self.gap = <int64_t>(SECONDS_BETWEEN_SAMPLES * recorder.ticks_per_second)
            self.began = recorder.now - ticks
            self.due = self.began + <uint64_t>(SECONDS_BETWEEN_MARKS / 2 * recorder.ticks_per_second)
        if ticks >= self.gap * 3 // 2:
            self.until_sample += ticks
            weight = ticks
        while self.until_sample < 0:
            # Uneven gaps, or the samples could keep step with the program's loop.
            self.chance = self.chance * 6364136223846793005ULL + 1
            self.until_sample += self.gap // 2 + <int64_t>(self.chance >> 32) % self.gap
            weight += self.gap
        key = collection.id, slot
        self.ticks[key] = self.ticks.get(key, 0) + weight
        return self.publish(collection) if recorder.now >= self.due else 0

    cdef int publish(self, Collection any_collection) except -1:
        cdef Recorder recorder = any_collection.scheduler.recorder
        cdef double span = recorder.now - self.began, rate = recorder.ticks_per_second
        cdef Collection collection
        heavy = [(ticks, key) for key, ticks in self.ticks.items() if ticks >= LEAST_SHARE * span]
        self.ticks, self.began = {}, recorder.now
        # By the kernel's clock, so that a host's PEs speak of the same stretch of time.
        self.due = recorder.now + <uint64_t>((SECONDS_BETWEEN_MARKS - monotonic() % SECONDS_BETWEEN_MARKS) * rate)
        named = []
        for ticks, (number, slot) in sorted(heavy, reverse=True)[:MOST_NAMED]:
            collection = any_collection.directory.collections[number]
            if collection is not None:
                name = collection.name_of(slot).encode(errors="replace")[:80].decode(errors="ignore")
                named.append((f"{number:x}.{slot:x}", name, collection.form == GROUP, round(ticks / rate, 6)))
        if named:
            recorder.mark("chares", seconds=span / rate, heaviest=named)
        return 0
