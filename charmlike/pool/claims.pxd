# Who runs which chunk of a batch. The PEs of a host settle that in shared memory, so a busy one delays nobody.
#
# Each PE that works on a batch has a seat, with a range of chunks. It takes them from the front, one at a time.
# When its range is empty it steals the back half of the longest.

from libc.stdint cimport int64_t, uint64_t

from charmlike.runtime.platform.cpu cimport (
    compare_exchange,
    exchange,
    fetch_add,
    load_relaxed,
    store_relaxed,
    store_release,
)
from charmlike.runtime.platform.linux cimport sched_yield
from charmlike.runtime.transport.heap cimport LINE

cdef enum:
    NOTHING = -1


cdef struct Claims:
    uint64_t arrivals
    uint64_t seats
    uint64_t stealing  # a lock, without which a range could be missed on its way from one seat to another
    uint64_t drained


cdef inline size_t claims_size(uint64_t seats) noexcept:
    return LINE if seats == 1 else LINE * (seats + 1)


cdef inline uint64_t* range_of(Claims* claims, uint64_t seat) noexcept:
    """Its end is in the high half and its start in the low. Each of several has a cache line to itself."""
    return <uint64_t*>(claims + 1) if claims.seats == 1 else <uint64_t*>(<char*>claims + LINE * (seat + 1))


cdef inline uint64_t length_of(uint64_t span) noexcept:
    return (span >> 32) - (span & 0xFFFFFFFFU)


cdef inline void open_claims(Claims* claims, uint64_t seats, uint64_t chunks) noexcept:
    claims[0] = Claims(0, seats, 0, 0)
    for seat in range(seats):
        range_of(claims, seat)[0] = 0 if seat else chunks << 32


cdef inline bint is_full(Claims* claims) noexcept:
    """Whether it has nothing for a PE without a seat."""
    return load_relaxed(&claims.arrivals) >= claims.seats or load_relaxed(&claims.drained)


cdef inline int64_t take_seat(Claims* claims) noexcept:
    cdef uint64_t seat = claims.seats if is_full(claims) else fetch_add(&claims.arrivals, 1)
    return <int64_t>seat if seat < claims.seats else <int64_t>NOTHING


cdef inline int64_t take_chunk(Claims* claims, uint64_t seat) noexcept:
    cdef uint64_t* mine = range_of(claims, seat)
    cdef uint64_t span = load_relaxed(mine)
    while length_of(span):
        if compare_exchange(mine, &span, span + 1):
            return span & 0xFFFFFFFFU
    return <int64_t>NOTHING if claims.seats == 1 else steal(claims, mine)


cdef inline void lock(Claims* claims) noexcept:
    while exchange(&claims.stealing, 1):
        sched_yield()


cdef inline int64_t steal(Claims* claims, uint64_t* mine) noexcept:
    cdef uint64_t* victim = NULL
    cdef uint64_t seat, span, longest, middle
    cdef int64_t chunk = NOTHING
    lock(claims)
    while chunk == NOTHING and not load_relaxed(&claims.drained):
        longest = 0
        for seat in range(claims.seats):
            span = load_relaxed(range_of(claims, seat))
            if length_of(span) > length_of(longest):
                victim, longest = range_of(claims, seat), span
        if not longest:
            store_relaxed(&claims.drained, 1)
        while chunk == NOTHING and length_of(longest):
            middle = (longest & 0xFFFFFFFFU) + length_of(longest) // 2
            if compare_exchange(victim, &longest, middle << 32 | longest & 0xFFFFFFFFU):
                store_relaxed(mine, longest >> 32 << 32 | middle + 1)
                chunk = middle
    store_release(&claims.stealing, 0)
    return chunk


cdef inline void abandon(Claims* claims) noexcept:
    lock(claims)
    for seat in range(claims.seats):
        exchange(range_of(claims, seat), 0)
    store_relaxed(&claims.drained, 1)
    store_release(&claims.stealing, 0)
