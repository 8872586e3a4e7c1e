"""Sparse tables of 64-bit cells, in which rows with equal keys combine."""

import numpy as np

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Realloc
from libc.math cimport fmax, fmin
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport qsort
from libc.string cimport memcpy, memset

cnp.import_array()

cdef union Cell:
    int64_t whole
    double real

# qsort passes no context to its comparison. The GIL is held throughout.
cdef Py_ssize_t sort_keys


cdef int compare(const void* left, const void* right) noexcept nogil:
    cdef const int64_t* a = <const int64_t*>left
    cdef const int64_t* b = <const int64_t*>right
    cdef Py_ssize_t column
    for column in range(sort_keys):
        if a[column] != b[column]:
            return -1 if a[column] < b[column] else 1
    return 0


@cython.final
cdef class Accumulator:
    """Gathers rows. `rules` has a letter for each column, keys first.

    k: key. t: key that counts time slots. +: integer sum. f, <, >: sum, least and greatest of a float's bits.
    @: a time; the row with the latest one wins, with its = columns.
    """

    def __cinit__(self, str rules):
        self.rules = rules.encode()
        self.columns = len(rules)
        self.keys = rules.count("k") + rules.count("t")
        if self.columns > MAX_COLUMNS:
            raise ValueError(f"a table has at most {MAX_COLUMNS} columns")
        self.grow()

    def __dealloc__(self):
        PyMem_Free(self.rows)
        PyMem_Free(self.index)

    def __len__(self):
        return self.count

    cdef int grow(self) except -1:
        cdef Py_ssize_t number, capacity = max(64, 4 * self.capacity)
        cdef int64_t* rows = <int64_t*>PyMem_Realloc(self.rows, capacity * self.columns * sizeof(int64_t))
        if rows == NULL:
            raise MemoryError
        self.rows = rows
        cdef uint32_t* index = <uint32_t*>PyMem_Calloc(2 * capacity, sizeof(uint32_t))
        if index == NULL:
            raise MemoryError
        PyMem_Free(self.index)
        self.index, self.capacity = index, capacity
        for number in range(self.count):
            self.find(rows + number * self.columns)[0] = number + 1
        return 0

    cdef uint32_t* find(self, const int64_t* row) noexcept:
        """The index entry for this row's keys: its number plus one, or zero where it would go."""
        cdef uint64_t place = 0
        cdef Py_ssize_t column
        cdef const int64_t* held
        for column in range(self.keys):
            place = (place + row[column]) * 0x9E3779B97F4A7C15ULL
            place ^= place >> 32
        while True:
            place &= 2 * self.capacity - 1
            if self.index[place] == 0:
                return &self.index[place]
            held = self.rows + (self.index[place] - 1) * self.columns
            for column in range(self.keys):
                if held[column] != row[column]:
                    break
            else:
                return &self.index[place]
            place += 1

    cdef int add(self, const int64_t* row) except -1:
        if self.count == self.capacity:
            self.grow()
        cdef uint32_t* entry = self.find(row)
        if entry[0] == 0:
            memcpy(self.rows + self.count * self.columns, row, self.columns * sizeof(int64_t))
            self.count += 1
            entry[0] = self.count
            return 0
        cdef Cell* held = <Cell*>(self.rows + (entry[0] - 1) * self.columns)
        cdef const Cell* new = <const Cell*>row
        cdef const char* rules = self.rules
        cdef Py_ssize_t column
        for column in range(self.keys, self.columns):
            if rules[column] == c'+':
                held[column].whole += new[column].whole
            elif rules[column] == c'f':
                held[column].real += new[column].real
            elif rules[column] == c'<':
                held[column].real = fmin(held[column].real, new[column].real)
            elif rules[column] == c'>':
                held[column].real = fmax(held[column].real, new[column].real)
            elif rules[column] == c'@' and new[column].whole < held[column].whole:
                break
            else:
                held[column] = new[column]
        return 0

    cdef int put(self, int64_t a, int64_t b, int64_t c, int64_t d=0, int64_t e=0, int64_t f=0) except -1:
        cdef int64_t row[MAX_COLUMNS]
        row[:] = [a, b, c, d, e, f, 0, 0]
        return self.add(row)

    def extend(self, table, int64_t coarsen=1):
        """Add the rows of an array, with `coarsen` of its time slots to one of ours."""
        cdef cnp.ndarray cells = cnp.PyArray_FROMANY(table, cnp.NPY_INT64, 2, 2, cnp.NPY_ARRAY_CARRAY_RO)
        if cells.shape[1] != self.columns or coarsen < 1:
            raise ValueError(f"expected rows of {self.columns} columns, and a positive factor")
        cdef const int64_t* source = <const int64_t*>cnp.PyArray_DATA(cells)
        cdef Py_ssize_t number, time = self.rules.find(b"t")
        cdef int64_t row[MAX_COLUMNS]
        for number in range(cells.shape[0]):
            memcpy(row, source + number * self.columns, self.columns * sizeof(int64_t))
            if time >= 0 and coarsen > 1:
                row[time] //= coarsen
            self.add(row)

    def take(self):
        """The rows as an array, sorted by key. The accumulator is left empty."""
        global sort_keys
        cdef cnp.ndarray table = np.empty((self.count, self.columns), np.int64)
        memcpy(cnp.PyArray_DATA(table), self.rows, self.count * self.columns * sizeof(int64_t))
        sort_keys = self.keys
        qsort(cnp.PyArray_DATA(table), self.count, self.columns * sizeof(int64_t), compare)
        memset(self.index, 0, 2 * self.capacity * sizeof(uint32_t))
        self.count = 0
        return table
