cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy

from charmlike.runtime.platform.cpu cimport store_relaxed, ticks
from charmlike.runtime.profile.page cimport GRAIN_BUCKETS, IDLE, OVERHEAD, Page, Traffic


@cython.final
cdef class Recorder:
    cdef Page* page
    cdef Traffic* traffic
    cdef uint64_t now  # the latest clock reading
    cdef uint64_t bin_end
    cdef float nanos_per_tick
    cdef readonly double ticks_per_second
    cdef readonly int pe
    cdef uint64_t first_ticks
    cdef uint64_t first_nanos
    cdef dict activities
    cdef dict phases
    cdef dict counters

    cpdef uint32_t activity(self, str name)
    cdef void calibrate(self, uint64_t at_ticks, uint64_t at_nanos) noexcept
    cdef uint64_t cross(self, uint64_t now) noexcept
    cdef void add_run(self, uint64_t first, uint64_t bins, uint64_t activity, uint64_t micros) noexcept

    cdef inline uint64_t switch(self, uint64_t now, uint64_t activity) noexcept:
        cdef uint64_t span = now - self.now
        # Unsigned, so a clock that stepped back takes the slow path too.
        if span >= self.bin_end - self.now:
            span = self.cross(now)
        else:
            self.page.tallies[self.page.running].ticks += span
            self.now = now
        store_relaxed(&self.page.running, activity)
        return span

    cdef inline void start(self, uint32_t activity) noexcept:
        self.switch(ticks(), activity)
        self.page.tallies[activity].calls += 1

    cdef inline void resume(self, uint32_t activity) noexcept:
        self.switch(ticks(), activity)

    cdef inline uint64_t stop(self) noexcept:
        cdef uint64_t ended = self.page.running
        cdef uint64_t span = self.switch(ticks(), OVERHEAD)
        cdef float nanos = <long long>span * self.nanos_per_tick + <float>1
        cdef uint32_t bits
        memcpy(&bits, &nanos, 4)
        self.page.grains[ended][((bits >> 20) - (127 << 3)) & (GRAIN_BUCKETS - 1)] += 1
        return span

    cdef inline void idle(self) noexcept:
        self.switch(ticks(), IDLE)

    cdef inline void wake(self, uint64_t now) noexcept:
        self.switch(now, OVERHEAD)

    cdef inline void sent(self, int pe, size_t nbytes) noexcept:
        self.traffic[pe].messages += 1
        self.traffic[pe].bytes += nbytes

    cdef inline void received(self) noexcept:
        self.page.received += 1
