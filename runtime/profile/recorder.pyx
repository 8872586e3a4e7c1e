"""The writer of a PE's profile page. What runs for every message is inline, in recorder.pxd."""

import os

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

from charmlike.runtime.platform.cpu cimport fence_release, store_relaxed, store_release, ticks
from charmlike.runtime.profile.page cimport (
    BIN_MICROS, BIN_NANOS, COUNTER, MARK_BYTES, MAX_ACTIVITIES, MAX_LABELS, MAX_MARK_BYTES, NAME_BYTES, OTHER, OVERHEAD,
    PAGE_VERSION, PHASE, RUN_SLOTS, SAMPLE_SLOTS, Page, Run, Sample, Tally, Traffic, page_size, unflushed_micros,
)

cdef enum:
    CALIBRATION_NANOS = 50000
    # Two readings of the processor's clock that are further apart than this had an interruption between them.
    CLOSE_TICKS = 1000

cdef tuple OWN_ACTIVITIES = ("idle", "overhead", "unknown", "other")


cdef uint64_t monotonic_nanos() noexcept:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * <uint64_t>1000000000 + time.tv_nsec


cdef uint64_t read_both_clocks(uint64_t* at_ticks) noexcept:
    cdef uint64_t before, nanos
    for _ in range(4):
        before = ticks()
        nanos = monotonic_nanos()
        at_ticks[0] = ticks()
        if at_ticks[0] - before < CLOSE_TICKS:
            break
    return nanos


cdef int write_name(char* slot, str name) except -1:
    cdef bytes text = name.encode(errors="replace")[:NAME_BYTES - 1]
    memcpy(slot, <char*>text, len(text))
    return 0


cdef uint32_t add_activity(Recorder recorder, str name) except? 0:
    cdef uint64_t new = recorder.page.activities_written
    if new == MAX_ACTIVITIES:
        return OTHER
    write_name(recorder.page.activity_names[new], name)
    recorder.activities[name] = new
    store_release(&recorder.page.activities_written, new + 1)
    return new


@cython.final
cdef class Recorder:
    """Sizes and maps `fd`, an empty memfd, and keeps in it where this PE's time goes."""

    def __cinit__(self, int fd, int pe, int pes):
        os.ftruncate(fd, page_size(pes))
        cdef void* memory = mmap(NULL, page_size(pes), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
        if memory == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.page = <Page*>memory
        self.traffic = <Traffic*>(self.page + 1)
        self.pe = pe
        self.page.pes = pes
        self.page.pid = os.getpid()
        self.activities, self.phases, self.counters = {}, {}, {}
        for name in OWN_ACTIVITIES:
            add_activity(self, name)

        monotonic_nanos()  # the first call faults pages in, which would skew the calibration
        cdef uint64_t nanos = read_both_clocks(&self.first_ticks)
        self.first_nanos = nanos
        while nanos - self.first_nanos < CALIBRATION_NANOS:
            nanos = read_both_clocks(&self.now)
        self.calibrate(self.now, nanos)
        self.page.first_bin = self.page.open_bin = nanos // BIN_NANOS
        self.bin_end = self.now + 1 + <uint64_t>((BIN_NANOS - nanos % BIN_NANOS) / self.nanos_per_tick)
        self.page.tallies[OVERHEAD].ticks = <uint64_t>(nanos % BIN_NANOS / self.nanos_per_tick)
        self.page.running = OVERHEAD
        store_release(&self.page.version, PAGE_VERSION)

    def __dealloc__(self):
        if self.page != NULL:
            munmap(self.page, page_size(self.page.pes))

    cpdef uint32_t activity(self, str name):
        """The id for `name`. Past 1,024 names, that of "other"."""
        known = self.activities.get(name)
        if known is None:
            return add_activity(self, name)
        return known if <uint32_t>known > OTHER else self.activity(f"{name}()")  # a user's function named idle is work

    cdef void calibrate(self, uint64_t at_ticks, uint64_t at_nanos) noexcept:
        if at_ticks > self.first_ticks:
            self.ticks_per_second = 1e9 * (at_ticks - self.first_ticks) / (at_nanos - self.first_nanos)
            self.page.ticks_per_micro = self.ticks_per_second / 1e6
            self.nanos_per_tick = 1e9 / self.ticks_per_second

    cdef uint64_t cross(self, uint64_t now) noexcept:
        """End the running span at `now`, which lies outside the open bin, and return its ticks."""
        cdef Page* page = self.page
        cdef uint64_t at_ticks, activity, micros, room = BIN_MICROS
        cdef uint64_t span = max(<int64_t>(now - self.now), 0)
        # Bins follow the kernel's clock, so an error in the calibration never adds up.
        cdef uint64_t at_nanos = read_both_clocks(&at_ticks)
        cdef uint64_t nanos = at_nanos - <uint64_t>(max(<int64_t>(at_ticks - now), 0) * self.nanos_per_tick)
        cdef uint64_t new_bin = nanos // BIN_NANOS
        cdef Tally* tally
        self.now = now
        if new_bin <= page.open_bin:
            page.tallies[page.running].ticks += span
            self.bin_end = now + 1 + <uint64_t>(((page.open_bin + 1) * BIN_NANOS - nanos) / self.nanos_per_tick)
            return span

        store_relaxed(&page.sequence, page.sequence + 1)
        fence_release()
        for activity in range(page.activities_written):
            tally = &page.tallies[activity]
            if tally.ticks == tally.flushed:
                continue
            micros = unflushed_micros(tally, page.ticks_per_micro, room)
            tally.flushed += <uint64_t>(micros * page.ticks_per_micro)
            if micros:
                self.add_run(page.open_bin, 1, activity, micros)
                room -= micros
        if room:
            self.add_run(page.open_bin, 1, page.running, room)
        if new_bin > page.open_bin + 1:
            self.add_run(page.open_bin + 1, new_bin - page.open_bin - 1, page.running, BIN_MICROS)
        tally = &page.tallies[page.running]
        tally.ticks += span
        tally.flushed += span - min(span, <uint64_t>(nanos % BIN_NANOS / self.nanos_per_tick))
        page.open_bin = new_bin
        self.calibrate(at_ticks, at_nanos)
        store_release(&page.sequence, page.sequence + 1)
        self.bin_end = now + 1 + <uint64_t>((BIN_NANOS - nanos % BIN_NANOS) / self.nanos_per_tick)
        return span

    cdef void add_run(self, uint64_t first, uint64_t bins, uint64_t activity, uint64_t micros) noexcept:
        self.page.runs[self.page.runs_written % RUN_SLOTS] = Run(first, bins, activity, micros)
        store_release(&self.page.runs_written, self.page.runs_written + 1)

    def phase(self, name):
        """A context manager that counts the time during which this PE is inside at least one phase of this name."""
        return self.phases.get(name) or self._new_label(self.phases, Phase, PHASE, name)

    def counter(self, name, double value):
        """Record `value`. Of several in one millisecond, the last is kept."""
        cdef Label label = self.counters.get(name) or self._new_label(self.counters, Label, COUNTER, name)
        cdef Sample* sample = label.sample(monotonic_nanos() // BIN_NANOS, value)
        sample.value = value
        sample.calls += 1

    def _new_label(self, dict known, cls, char kind, name):
        if not isinstance(name, str):
            raise TypeError(f"the name of a phase or counter must be a str, not {type(name).__name__}")
        cdef uint64_t new = self.page.labels_written
        if new == MAX_LABELS:
            raise ValueError(f"cannot add {name!r}: a PE has at most {MAX_LABELS} names of phases and counters")
        write_name(self.page.label_names[new], str(name))
        self.page.label_kinds[new] = kind
        store_release(&self.page.labels_written, new + 1)
        known[name] = cls(self, new)
        return known[name]

    def mark(self, str kind, /, **facts):
        """Record an event, now, with facts that JSON can hold."""
        import json

        line = json.dumps({"bin": monotonic_nanos() // BIN_NANOS, "kind": kind, "facts": facts}).encode() + b"\n"
        if len(line) > MAX_MARK_BYTES:
            raise ValueError(f"the mark {kind!r} takes {len(line)} bytes of JSON; the limit is {MAX_MARK_BYTES}")
        cdef uint64_t written = self.page.marks_written
        cdef unsigned char byte
        for byte in <bytes>line:
            self.page.marks[written % MARK_BYTES] = byte
            written += 1
        store_release(&self.page.marks_written, written)

    def totals(self):
        """Calls and seconds by activity, the running span included, and what this PE has sent and received."""
        cdef Tally* tally
        cdef uint64_t running = max(<int64_t>(ticks() - self.now), 0)
        activities = {}
        for name, activity in self.activities.items():
            tally = &self.page.tallies[<size_t>activity]
            spent = tally.ticks + (running if activity == self.page.running else 0)
            if spent or tally.calls:
                activities[name] = (tally.calls, spent / self.ticks_per_second)
        return {
            "activities": activities,
            "messages_sent": sum([self.traffic[pe].messages for pe in range(self.page.pes)]),
            "bytes_sent": sum([self.traffic[pe].bytes for pe in range(self.page.pes)]),
            "messages_received": self.page.received,
        }


cdef class Label:
    """The samples of one counter or phase."""

    cdef Recorder recorder
    cdef uint16_t label
    cdef Sample* latest
    cdef uint64_t depth

    def __cinit__(self, Recorder recorder not None, uint16_t label):
        self.recorder = recorder
        self.label = label

    cdef Sample* sample(self, uint64_t at_bin, double initial) noexcept:
        cdef Page* page = self.recorder.page
        if self.latest == NULL or self.latest.bin != at_bin or self.latest.label != self.label:
            self.latest = &page.samples[page.samples_written % SAMPLE_SLOTS]
            self.latest[0] = Sample(at_bin, initial, 0, self.label, self.depth > 0)
            store_release(&page.samples_written, page.samples_written + 1)
        return self.latest


@cython.final
cdef class Phase(Label):
    def __enter__(self):
        self.step(1).calls += 1

    def __exit__(self, kind, error, traceback):
        self.step(-1)

    def credit(self, double seconds, uint32_t calls):
        """Add entries that were timed by other means, as far as they fit in this millisecond."""
        cdef Sample* sample = self.step(0)
        sample.value = min(sample.value + seconds * 1e9, <double>BIN_NANOS)
        sample.calls += calls

    cdef Sample* step(self, int change) noexcept:
        cdef uint64_t nanos = monotonic_nanos()
        cdef int was_inside = self.depth > 0
        cdef Sample* sample = self.sample(nanos // BIN_NANOS, BIN_NANOS * was_inside)
        self.depth += change
        sample.inside = self.depth > 0
        sample.value += (<int>sample.inside - was_inside) * <double>(BIN_NANOS - nanos % BIN_NANOS)
        return sample
