cimport cython
from libc.stdint cimport int64_t, uint32_t, uint64_t

from charmlike.runtime.platform.cpu cimport store_relaxed, ticks
from charmlike.runtime.profile.page cimport GRAIN_BUCKETS, IDLE, OVERHEAD, Page, Traffic, float_bits


@cython.final
cdef class Recorder:
    cdef Page* page
    cdef Traffic* traffic
    cdef uint64_t now  # the latest clock reading
    cdef uint64_t bin_end
    cdef double nanos_per_tick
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

    cdef inline uint64_t switch(self, Page* page, uint64_t now, uint64_t activity) noexcept:
        cdef uint64_t span = now - self.now
        # Unsigned, so a clock that stepped back takes the slow path too.
        if span < self.bin_end - self.now:
            page.tallies[page.running].ticks += span
            self.now = now
        else:
            span = self.cross(now)
        store_relaxed(&page.running, activity)
        return span

    cdef inline void start(self, uint32_t activity) noexcept:
        cdef Page* page = self.page
        page.tallies[activity].calls += 1
        self.switch(page, ticks(), activity)

    cdef inline void resume(self, uint32_t activity) noexcept:
        self.switch(self.page, ticks(), activity)

    cdef inline uint64_t stop(self) noexcept:
        cdef Page* page = self.page
        cdef uint64_t* grains = page.grains[page.running]
        cdef uint64_t span = self.switch(page, ticks(), OVERHEAD)
        # The next clock reading waits for this, so the change to nanoseconds is left to the reader.
        grains[(float_bits(<int64_t>span) >> 19) % GRAIN_BUCKETS] += 1
        return span

    cdef inline void idle(self) noexcept:
        self.switch(self.page, ticks(), IDLE)

    cdef inline void wake(self, uint64_t now) noexcept:
        self.switch(self.page, now, OVERHEAD)

    cdef inline void sent(self, int pe, size_t nbytes) noexcept:
        cdef Traffic* traffic = &self.traffic[pe]
        store_relaxed(&traffic.messages, traffic.messages + 1)
        store_relaxed(&traffic.bytes, traffic.bytes + nbytes)

    cdef inline void received(self) noexcept:
        self.page.received += 1
