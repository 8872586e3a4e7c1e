# The layout of a profile page. One PE writes it and never waits; the agent reads it from another process.
# A bin is a millisecond of CLOCK_MONOTONIC, so the PEs of a host agree on bins without talking.
from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef enum:
    PAGE_VERSION = 1
    BIN_MICROS = 1000
    BIN_NANOS = 1000000
    MAX_ACTIVITIES = 1024
    MAX_LABELS = 256
    NAME_BYTES = 128
    # Sixteen buckets to a doubling of ticks: the low six exponent bits and top four mantissa bits of a float.
    GRAIN_BUCKETS = 1024
    RUN_SLOTS = 65536
    SAMPLE_SLOTS = 16384
    MARK_BYTES = 1048576
    MAX_MARK_BYTES = 4096

# The activities that every page starts with. UNKNOWN is the reader's name for time that it missed.
cdef enum:
    IDLE = 0
    OVERHEAD = 1
    UNKNOWN = 2
    OTHER = 3

cdef enum:
    PHASE = 0
    COUNTER = 1

cdef struct Tally:
    uint64_t ticks
    uint64_t flushed  # how many of those ticks are in runs already
    uint64_t calls

# `micros` of an activity in each of `bins` consecutive bins. The runs of a bin add up to BIN_MICROS.
cdef struct Run:
    uint64_t bin
    uint32_t bins
    uint16_t activity
    uint16_t micros

# What a phase or counter did in one bin. It is updated in place until the bin ends, which bounds the rate.
cdef struct Sample:
    uint64_t bin
    double value  # a counter's last value, or a phase's nanoseconds if `inside` holds to the end of the bin
    uint32_t calls
    uint16_t label
    uint16_t inside

cdef struct Traffic:
    uint64_t messages
    uint64_t bytes

# One Traffic for each PE of the job follows. Each `*_written` count is released after what it counts.
cdef struct Page:
    uint64_t version  # released last: zero until the page is ready
    uint64_t pid
    uint64_t pes
    uint64_t first_bin
    uint64_t activities_written
    uint64_t labels_written
    uint64_t samples_written
    uint64_t marks_written

    # Odd while a bin is being closed, which changes the next three fields and each tally's `flushed`.
    uint64_t sequence
    uint64_t open_bin  # the bin in which `running` began
    uint64_t runs_written
    double ticks_per_micro
    uint64_t running
    uint64_t received

    Tally tallies[MAX_ACTIVITIES]
    char activity_names[MAX_ACTIVITIES][NAME_BYTES]
    char label_names[MAX_LABELS][NAME_BYTES]
    char label_kinds[MAX_LABELS]
    uint64_t grains[MAX_ACTIVITIES][GRAIN_BUCKETS]
    Run runs[RUN_SLOTS]
    Sample samples[SAMPLE_SLOTS]
    char marks[MARK_BYTES]  # a ring of JSON lines


cdef inline uint32_t float_bits(float number) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &number, sizeof(bits))
    return bits


cdef inline size_t page_size(size_t pes) noexcept nogil:
    return sizeof(Page) + pes * sizeof(Traffic)


cdef inline uint64_t unflushed_micros(Tally* tally, double ticks_per_micro, uint64_t room) noexcept nogil:
    # What is under a microsecond stays in the tally for a later bin, so short methods do not round to nothing.
    return min(<uint64_t>((tally.ticks - tally.flushed) / ticks_per_micro), room)
