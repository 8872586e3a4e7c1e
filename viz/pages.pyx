"""Reads a PE's profile page from outside. The PE never waits for this, and may stop or die at any instruction."""

import json
import mmap
import os

cimport cython
from libc.math cimport ldexp
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from charmlike.runtime.platform.cpu cimport fence_acquire, load_acquire, load_relaxed, relax
from charmlike.runtime.profile.page cimport (
    BIN_MICROS, COUNTER, GRAIN_BUCKETS, MARK_BYTES, MAX_ACTIVITIES, MAX_LABELS, MAX_MARK_BYTES, NAME_BYTES, OVERHEAD,
    PAGE_VERSION, RUN_SLOTS, SAMPLE_SLOTS, UNKNOWN, Page, Run, Sample, Traffic, float_bits, page_size,
    unflushed_micros,
)
from charmlike.viz.tables cimport Accumulator

cdef enum:
    BATCH = 256
    PATIENCE = 200  # looks at a page whose bin is being closed, which takes a microsecond unless the PE is stopped

cdef struct Moment:
    int64_t open_bin
    uint64_t runs_written
    uint64_t running


cdef str read_name(const char* slot):
    return slot[:NAME_BYTES].partition(b"\0")[0].decode(errors="ignore")


@cython.final
cdef class PageReader:
    """Adds what is new in a page to the accumulators in `sums`, which has one for each table and one for "window".

    Every millisecond from the job's start is counted exactly once, as 1,000 microseconds.
    """

    cdef int fd
    cdef object memory, names, job
    cdef Page* page
    cdef readonly int64_t pe
    cdef int64_t row, row_slot_ms
    cdef public int64_t origin  # the bin in which the job began
    cdef readonly int64_t cursor  # the first millisecond of the job not yet counted in full
    cdef int64_t filled  # microseconds of it that are counted
    cdef Accumulator profile, rows, window, calls, grains, traffic, gauges, phases, counters, running_now

    cdef uint64_t activities_known, labels_known, runs_read, samples_read, marks_read, received
    cdef int64_t activity_ids[MAX_ACTIVITIES]
    cdef int64_t label_ids[MAX_LABELS]
    cdef int64_t inside_since[MAX_LABELS]  # the first millisecond of an open phase not yet counted, or -1
    cdef uint64_t calls_read[MAX_ACTIVITIES]
    cdef uint64_t open_micros[MAX_ACTIVITIES]
    cdef list grains_read
    cdef bytearray traffic_read

    def __cinit__(self, int fd, int pe, job, names, dict sums):
        self.fd, self.pe, self.job, self.names = fd, pe, job, names
        self.row, self.row_slot_ms = pe // job.pes_per_row, job.slot_ms["rows"]
        self.profile, self.rows, self.window = sums["profile"], sums["rows"], sums["window"]
        self.calls, self.grains, self.traffic = sums["calls"], sums["grains"], sums["traffic"]
        self.gauges, self.phases, self.counters = sums["gauges"], sums["phases"], sums["counters"]
        self.running_now = sums["running"]
        self.grains_read = []
        self.traffic_read = bytearray(job.pes * sizeof(Traffic))

    cdef bint ready(self) except -1:
        cdef const unsigned char[::1] view
        cdef size_t size
        if self.page == NULL:
            size = page_size(self.job.pes)
            if os.fstat(self.fd).st_size < size:
                return False
            view = self.memory = mmap.mmap(self.fd, size, prot=mmap.PROT_READ)
            self.page = <Page*>&view[0]
        return load_acquire(&self.page.version) == PAGE_VERSION

    cdef int learn_names(self) except -1:
        while self.activities_known < min(load_acquire(&self.page.activities_written), <uint64_t>MAX_ACTIVITIES):
            name = read_name(self.page.activity_names[self.activities_known])
            self.activity_ids[self.activities_known] = self.names.id(name)
            self.grains_read.append(None)
            self.activities_known += 1
        while self.labels_known < min(load_acquire(&self.page.labels_written), <uint64_t>MAX_LABELS):
            self.label_ids[self.labels_known] = self.names.id(read_name(self.page.label_names[self.labels_known]))
            self.inside_since[self.labels_known] = -1
            self.labels_known += 1
        return 0

    cdef int64_t activity_id(self, uint64_t activity) except -1:
        if activity >= self.activities_known:
            self.learn_names()
        return self.activity_ids[activity] if activity < self.activities_known else UNKNOWN

    @property
    def first_bin(self):
        return self.page.first_bin if self.ready() else None

    @property
    def pid(self):
        return self.page.pid if self.ready() else None

    def running(self):
        """The id of what runs now, and the bin in which it began."""
        if not self.ready():
            return OVERHEAD, self.origin
        return self.activity_id(load_acquire(&self.page.running)), load_relaxed(&self.page.open_bin)

    cdef bint look(self, Moment* moment, int64_t until) except -1:
        """Take a consistent look at the open bin. It fails if the PE stopped while it closed a bin."""
        cdef uint64_t sequence, room, activity
        for _ in range(PATIENCE):
            sequence = load_acquire(&self.page.sequence)
            self.learn_names()
            moment[0] = Moment(self.page.open_bin - self.origin, self.page.runs_written, self.page.running)
            if self.cursor <= moment.open_bin < until:
                room = BIN_MICROS
                for activity in range(self.activities_known):
                    self.open_micros[activity] = unflushed_micros(
                        &self.page.tallies[activity], self.page.ticks_per_micro, room
                    )
                    room -= self.open_micros[activity]
            fence_acquire()
            if sequence % 2 == 0 and sequence == load_relaxed(&self.page.sequence):
                return True
            relax()
        return False

    cdef int count(self, int64_t name, int64_t micros) except -1:
        micros = min(micros, BIN_MICROS - self.filled)
        if micros:
            self.profile.put(name, self.cursor, micros)
            self.rows.put(name, self.row, self.cursor // self.row_slot_ms, micros)
            self.window.put(self.pe, name, micros)
            self.filled += micros
        if self.filled == BIN_MICROS:
            self.cursor += 1
            self.filled = 0
        return 0

    cdef int fill(self, int64_t name, int64_t until) except -1:
        while self.cursor < until:
            self.count(name, BIN_MICROS)
        return 0

    cdef int read_runs(self, uint64_t written, int64_t until) except -1:
        cdef Run batch[BATCH]
        cdef uint64_t size, latest, number
        cdef int64_t first
        while self.runs_read < written:
            size = min(written - self.runs_read, <uint64_t>BATCH)
            for number in range(size):
                batch[number] = self.page.runs[(self.runs_read + number) % RUN_SLOTS]
            fence_acquire()
            latest = load_relaxed(&self.page.runs_written)
            if latest - self.runs_read >= RUN_SLOTS:  # the writer has lapped us, so the copy may be torn
                self.runs_read = latest - RUN_SLOTS + 4 * BATCH
                continue
            for number in range(size):
                first = batch[number].bin - self.origin
                self.fill(UNKNOWN, min(first, until))
                if batch[number].bins > 1:
                    self.fill(self.activity_id(batch[number].activity), min(first + batch[number].bins, until))
                elif self.cursor == first < until:
                    self.count(self.activity_id(batch[number].activity), batch[number].micros)
                if first + batch[number].bins > until:
                    return 0
                self.runs_read += 1
        return 0

    def read_time(self, int64_t until, bint last):
        """Count time up to the millisecond `until`, which has passed. Unless `last`, that may wait for a later call."""
        cdef Moment moment
        cdef uint64_t activity
        if not self.ready():
            self.fill(OVERHEAD, until)
            return
        self.fill(OVERHEAD, min(<int64_t>self.page.first_bin - self.origin, until))
        if not self.look(&moment, until):
            if last:
                self.read_runs(load_acquire(&self.page.runs_written), until)
                self.fill(UNKNOWN, until)
            return
        self.read_runs(moment.runs_written, until)
        self.fill(UNKNOWN, min(moment.open_bin, until))
        if moment.open_bin < until:
            for activity in range(self.activities_known):
                if self.cursor == moment.open_bin:
                    self.count(self.activity_ids[activity], self.open_micros[activity])
            self.fill(self.activity_id(moment.running), until)

    cdef int count_open_phase(self, uint64_t label, int64_t until) except -1:
        while 0 <= self.inside_since[label] < until:
            self.phases.put(self.label_ids[label], self.inside_since[label], BIN_MICROS, 0)
            self.inside_since[label] += 1
        return 0

    def read_labels(self, int64_t start, int64_t until):
        """Count phases and counters from `start`, where the last call ended, up to `until`."""
        cdef Sample sample
        cdef int64_t at, bits
        cdef uint64_t written, label
        if not self.ready():
            return
        written = load_acquire(&self.page.samples_written)
        self.learn_names()
        if written - self.samples_read >= SAMPLE_SLOTS - BATCH:
            self.samples_read = written - SAMPLE_SLOTS + BATCH
            for label in range(self.labels_known):
                self.inside_since[label] = -1
        while self.samples_read < written:
            sample = self.page.samples[self.samples_read % SAMPLE_SLOTS]
            at = max(<int64_t>sample.bin - self.origin, start)
            if at >= until:
                break
            self.samples_read += 1
            if sample.label >= self.labels_known:
                continue
            if self.page.label_kinds[sample.label] == COUNTER:
                memcpy(&bits, &sample.value, sizeof(bits))
                self.counters.put(self.label_ids[sample.label], at, 1, bits, bits, bits)
            else:
                self.count_open_phase(sample.label, at)
                self.phases.put(self.label_ids[sample.label], at, <int64_t>(sample.value / 1000 + 0.5), sample.calls)
                self.inside_since[sample.label] = at + 1 if sample.inside else -1
        for label in range(self.labels_known):
            self.count_open_phase(label, until)

    def read_marks(self):
        if not self.ready() or load_acquire(&self.page.marks_written) == self.marks_read:
            return []
        cdef uint64_t written = load_acquire(&self.page.marks_written)
        ring = self.page.marks[:MARK_BYTES]
        fence_acquire()
        cdef int64_t intact = load_relaxed(&self.page.marks_written) + MAX_MARK_BYTES - MARK_BYTES
        cdef uint64_t first = min(<uint64_t>max(intact, <int64_t>self.marks_read), written)
        lines = (ring[first % MARK_BYTES:] + ring[:written % MARK_BYTES])[:written - first].splitlines()
        marks = [json.loads(line) for line in lines[first != self.marks_read:]]
        self.marks_read = written
        return [{"ms": max(mark.pop("bin") - self.origin, 0), "pe": self.pe, **mark} for mark in marks]

    def read_sent(self, int64_t slot):
        if not self.ready():
            return
        cdef Traffic* sent = <Traffic*>(self.page + 1)
        cdef Traffic* seen = <Traffic*><char*>self.traffic_read
        cdef int64_t per_row = self.job.pes_per_row, per_cell = self.job.pes_per_traffic_row, target, messages, size
        for target in range(<int64_t>self.job.pes):
            messages = load_relaxed(&sent[target].messages) - seen[target].messages
            size = load_relaxed(&sent[target].bytes) - seen[target].bytes
            if messages or size:
                seen[target] = Traffic(seen[target].messages + messages, seen[target].bytes + size)
                self.traffic.put(self.pe // per_cell, target // per_cell, messages, size)
                self.gauges.put(target // per_row, slot, messages, 0)

    def read_received(self, int64_t slot):
        cdef int64_t messages = load_relaxed(&self.page.received) - self.received if self.ready() else 0
        if messages:
            self.received += messages
            self.gauges.put(self.row, slot, -messages, 0)

    def read_calls(self, int64_t slot, int64_t now):
        cdef uint64_t calls, activity
        name, since = self.running()
        self.running_now.put(self.pe, now, name, min(max(since - self.origin, 0), now))
        for activity in range(self.activities_known):
            calls = load_relaxed(&self.page.tallies[activity].calls) - self.calls_read[activity]
            if calls:
                self.calls_read[activity] += calls
                self.calls.put(self.activity_ids[activity], slot, calls)

    cdef int64_t in_nanoseconds(self, uint64_t bucket) noexcept:
        """The bucket of nanoseconds that holds the middle of a bucket of ticks."""
        cdef double span = ldexp(1 + (bucket % 16 + 0.5) / 16, (bucket // 16 + 1) % 64)
        cdef double nanos = min(max(1000 * span / self.page.ticks_per_micro, 1.0), 1e18)
        return (float_bits(nanos) - float_bits(1)) >> 19

    def read_grains(self, int64_t slot):
        cdef uint64_t spans, activity, bucket
        cdef uint64_t* seen
        for activity in range(self.activities_known):
            if self.page.tallies[activity].ticks == 0:
                continue
            if self.grains_read[activity] is None:
                self.grains_read[activity] = bytearray(GRAIN_BUCKETS * sizeof(uint64_t))
            seen = <uint64_t*><char*><bytearray>self.grains_read[activity]
            for bucket in range(<uint64_t>GRAIN_BUCKETS):
                spans = load_relaxed(&self.page.grains[activity][bucket]) - seen[bucket]
                if spans:
                    seen[bucket] += spans
                    self.grains.put(self.activity_ids[activity], slot, self.in_nanoseconds(bucket), spans)
