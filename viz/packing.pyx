"""Packs a table column by column into few bits, without loss. docs/recording-format.md gives the code.

lz4 finds repeats but has no entropy stage, and measured times do not repeat; this supplies that stage.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uint64_t

cnp.import_array()

cdef extern from *:
    int __builtin_clzll(unsigned long long) noexcept nogil

cdef enum:
    BLOCK = 32
    EXACT = 63  # in place of an order: every residual of the block is zero

cdef enum Guess:
    ZERO
    PREVIOUS
    SUCCESSOR

cdef struct Bits:
    uint8_t* data
    size_t position
    size_t end


cdef inline int length(uint64_t value) noexcept:
    return 64 - __builtin_clzll(value) if value else 0


cdef inline uint64_t guessed(int guess, uint64_t previous) noexcept:
    return 0 if guess == ZERO else previous + (guess == SUCCESSOR)


cdef inline uint64_t residual(int guess, uint64_t value, uint64_t previous) noexcept:
    cdef uint64_t miss = value - guessed(guess, previous)
    return value if guess == ZERO else (miss << 1) ^ <uint64_t>(<int64_t>miss >> 63)


cdef inline void write(Bits* bits, uint64_t value, int count) noexcept:
    cdef int step
    while count:
        step = min(count, 8 - <int>(bits.position & 7))
        bits.data[bits.position >> 3] |= (value & ((1u << step) - 1)) << (bits.position & 7)
        bits.position += step
        value >>= step
        count -= step


cdef inline int read(Bits* bits, int count, uint64_t* value) except -1:
    cdef int step, done = 0
    if bits.position + count > bits.end:
        raise ValueError("a table ends early")
    value[0] = 0
    while done < count:
        step = min(count - done, 8 - <int>(bits.position & 7))
        value[0] |= <uint64_t>((bits.data[bits.position >> 3] >> (bits.position & 7)) & ((1u << step) - 1)) << done
        bits.position += step
        done += step
    return 0


cdef void write_block(Bits* bits, const uint64_t* cells, int count, size_t stride, uint64_t first) noexcept:
    cdef int lengths[BLOCK]
    cdef int guess, order, total, cost, extra, best = 1 << 30, best_guess = 0, best_order = 0, number
    cdef uint64_t value
    for guess in range(3):
        total = 0
        for number in range(count):
            lengths[number] = length(
                residual(guess, cells[number * stride], cells[(number - 1) * stride] if number else first)
            )
            total += lengths[number]
        if total == 0:
            write(bits, guess | EXACT << 2, 8)
            return
        for order in range(max(total // count - 2, 0), min(total // count + 2, EXACT)):
            cost = 0
            for number in range(count):
                cost += order + max(2 * (lengths[number] - order), 1)
            if cost < best:
                best, best_guess, best_order = cost, guess, order
    write(bits, best_guess | best_order << 2, 8)
    for number in range(count):
        value = residual(best_guess, cells[number * stride], cells[(number - 1) * stride] if number else first)
        extra = length(value >> best_order)
        bits.position += extra
        write(bits, 1, 1)
        write(bits, value, best_order + max(extra - 1, 0))


def pack(table):
    cdef cnp.ndarray array = cnp.PyArray_FROMANY(table, cnp.NPY_INT64, 2, 2, cnp.NPY_ARRAY_CARRAY_RO)
    cdef Py_ssize_t rows = array.shape[0], columns = array.shape[1], row, column
    cdef const uint64_t* cells
    cdef bytearray output = bytearray(17 * rows * columns)  # a cell takes at most 128 bits, and a block 8 more
    cdef Bits bits = Bits(output, 0, 0)
    for column in range(columns):
        for row in range(0, rows, BLOCK):
            cells = <const uint64_t*>cnp.PyArray_DATA(array) + row * columns + column
            write_block(&bits, cells, min(BLOCK, rows - row), columns, cells[-columns] if row else 0)
    return bits.data[:(bits.position + 7) >> 3]


def unpack(bytes data not None, size_t offset, Py_ssize_t rows, Py_ssize_t columns, least, greatest):
    """The table that starts at `offset`, and the offset after it. Each column must keep within its two limits."""
    cdef cnp.ndarray table = np.empty((rows, columns), np.int64)
    cdef uint64_t* cells = <uint64_t*>cnp.PyArray_DATA(table)
    cdef Bits bits = Bits(<uint8_t*><char*>data, 8 * offset, 8 * len(data))
    cdef uint64_t value, previous
    cdef int guess = 0, order = 0, extra
    cdef int64_t low, high
    cdef Py_ssize_t row, column
    for column in range(columns):
        previous, low, high = 0, least[column], greatest[column]
        for row in range(rows):
            if row % BLOCK == 0:
                read(&bits, 8, &value)
                guess, order = value & 3, value >> 2
                if guess > SUCCESSOR:
                    raise ValueError("a table has a block of an unknown kind")
            value = 0
            if order != EXACT:
                extra = -1
                while value == 0:
                    read(&bits, 1, &value)
                    extra += 1
                    if order + extra > 64:
                        raise ValueError("a table has a number of more than 64 bits")
                read(&bits, order + max(extra - 1, 0), &value)
                if extra:
                    value |= 1ULL << (order + extra - 1)
            if guess != ZERO:
                value = guessed(guess, previous) + ((value >> 1) ^ (0 - (value & 1)))
            if not low <= <int64_t>value <= high:
                raise ValueError("a table has a number out of range")
            cells[row * columns + column] = previous = value
    return table, (bits.position + 7) >> 3
