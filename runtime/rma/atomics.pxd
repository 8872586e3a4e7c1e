# Atomic updates of single elements. An element travels as its bits, in the low end of a word.

from libc.stdint cimport int64_t, uint64_t

from charmlike.runtime.platform.widths cimport add_sized, exchange_sized, load_sized, swap_sized_if
from charmlike.runtime.reductions.reducers cimport CUSTOM, NOP, SUM

ctypedef int Op  # a reducer's Operation up to LOGICAL_XOR, where NOP only reads, or one of these

cdef enum:
    REPLACE = CUSTOM + 1
    BITWISE_AND = CUSTOM + 2
    BITWISE_OR = CUSTOM + 3
    BITWISE_XOR = CUSTOM + 4

cdef enum Family:
    SIGNED
    UNSIGNED
    BOOLEAN
    FLOATING
    OPAQUE  # it can be copied, but no instruction updates it

cdef struct Number:
    Family family
    int size

cdef union Bits:
    uint64_t word
    double wide
    float narrow


cdef Number number_of(object dtype) except *
cpdef Op operation_of(object op) except -1
cdef bint is_defined(Number number, Op op) noexcept
cdef void update_run(
    char* at, Py_ssize_t stride, Py_ssize_t count, Number number, Op op, char* values, char* old
) noexcept nogil
cdef uint64_t combine(Number number, Op op, uint64_t old, uint64_t value) noexcept nogil


cdef inline int64_t as_signed(Number number, uint64_t bits) noexcept nogil:
    return <int64_t>(bits << 64 - 8 * number.size) >> 64 - 8 * number.size


cdef inline double as_double(Number number, uint64_t bits) noexcept nogil:
    cdef Bits value
    value.word = bits
    return value.wide if number.size == 8 else value.narrow


cdef inline uint64_t from_double(Number number, double real) noexcept nogil:
    cdef Bits value
    value.word = 0
    if number.size == 8:
        value.wide = real
    else:
        value.narrow = real
    return value.word


cdef inline uint64_t update_element(char* at, Number number, Op op, uint64_t value) noexcept nogil:
    """Returns what was there."""
    if op == SUM and number.family <= UNSIGNED:
        return add_sized(at, number.size, value)
    if op == REPLACE:
        return exchange_sized(at, number.size, value)
    cdef uint64_t old, seen = load_sized(at, number.size)
    while op != NOP:
        old, seen = seen, swap_sized_if(at, number.size, combine(number, op, seen, value), seen)
        if seen == old:
            break
    return seen
