"""What each operation does to an element, as NumPy would have it, and atomic updates of whole arrays."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_STRIDED, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport memcpy, memset

from charmlike.runtime.reductions.reducers cimport (
    LOGICAL_AND, LOGICAL_OR, LOGICAL_XOR, MAX, MIN, PRODUCT, Combiner,
)

from charmlike.runtime.errors import ArgumentError

cdef dict NAMED = {"replace": REPLACE, "bitwise_and": BITWISE_AND, "bitwise_or": BITWISE_OR, "bitwise_xor": BITWISE_XOR}


cdef Number number_of(object dtype) except *:
    cdef int size = dtype.itemsize
    cdef Family family = {"i": SIGNED, "u": UNSIGNED, "b": BOOLEAN, "f": FLOATING}.get(dtype.kind, OPAQUE)
    if not dtype.isnative or family == FLOATING and size != 4 and size != 8:
        family = OPAQUE
    return Number(family, size)


cpdef Op operation_of(object op) except -1:
    if type(op) is Combiner and (<Combiner>op).operation <= LOGICAL_XOR:
        return (<Combiner>op).operation
    if isinstance(op, str) and op in NAMED:
        return NAMED[op]
    raise ArgumentError(
        f"op must be a built-in reducer other than gather, or one of {', '.join(map(repr, NAMED))}, and not {op!r:.80}"
    )


cdef bint is_defined(Number number, Op op) noexcept:
    if number.family == FLOATING:
        return NOP <= op <= MIN or op == REPLACE
    return number.family != OPAQUE and (NOP <= op <= LOGICAL_XOR or REPLACE <= op <= BITWISE_XOR)


cdef uint64_t combine(Number number, Op op, uint64_t old, uint64_t value) noexcept nogil:
    cdef double first, second
    if number.family == FLOATING:
        first, second = as_double(number, old), as_double(number, value)
        if op <= PRODUCT:
            return from_double(number, first + second if op == SUM else first * second)
        return value if second != second or (second > first if op == MAX else second < first) else old
    if op == SUM:
        return old | value if number.family == BOOLEAN else old + value
    if op == PRODUCT:
        return old * value
    if op <= MIN:
        if number.family == SIGNED:
            return value if (as_signed(number, value) > as_signed(number, old)) == (op == MAX) else old
        return value if (value > old) == (op == MAX) else old
    if op <= LOGICAL_XOR:
        old, value = old != 0, value != 0
    if op == LOGICAL_AND or op == BITWISE_AND:
        return old & value
    return old | value if op == LOGICAL_OR or op == BITWISE_OR else old ^ value


cdef inline uint64_t bits_at(char* at, int size) noexcept nogil:
    cdef uint64_t bits = 0
    if size == 8:
        memcpy(&bits, at, 8)
    else:
        memcpy(&bits, at, size)
    return bits


cdef void update_run(
    char* at, Py_ssize_t stride, Py_ssize_t count, Number number, Op op, char* values, char* old
) noexcept nogil:
    cdef uint64_t before
    cdef Py_ssize_t step
    for step in range(count):
        before = update_element(at + step * stride, number, op, bits_at(values + step * number.size, number.size))
        if old != NULL:
            memcpy(old + step * number.size, &before, number.size)


cdef size_t update_along(
    Py_buffer* view, int axis, char* at, Number number, Op op, char* values, char* old
) noexcept nogil:
    """Returns the bytes of values used."""
    cdef Py_ssize_t step, length = view.shape[axis] if view.ndim else 1, stride = view.strides[axis] if view.ndim else 0
    if axis + 1 >= view.ndim:
        update_run(at, stride, length, number, op, values, old)
        return length * number.size
    cdef size_t used = 0
    for step in range(length):
        used += update_along(view, axis + 1, at + step * stride, number, op, values + used, old + used if old else NULL)
    return used


def update_each(target, values, Op op, old=None):
    """Update each element of an array atomically. `values` and `old` are buffers with as many, in C order."""
    cdef Number number = number_of(target.dtype)
    cdef Py_buffer view, given, taken
    memset(&view, 0, sizeof(view))
    given = taken = view
    try:
        PyObject_GetBuffer(target, &view, PyBUF_STRIDED)
        PyObject_GetBuffer(values, &given, PyBUF_C_CONTIGUOUS)
        if old is not None:
            PyObject_GetBuffer(old, &taken, PyBUF_C_CONTIGUOUS | PyBUF_STRIDED)
        if given.len != view.len or old is not None and taken.len != view.len:
            raise ValueError(f"{given.len} bytes of values cannot update {view.len} bytes")
        if not is_defined(number, op):
            raise ValueError(f"operation {op} is not defined for {target.dtype}")
        with nogil:
            update_along(&view, 0, <char*>view.buf, number, op, <char*>given.buf, <char*>taken.buf)
    finally:
        PyBuffer_Release(&view)
        PyBuffer_Release(&given)
        PyBuffer_Release(&taken)


def swap_if(target, uint64_t value, uint64_t expected):
    """Compare and swap an array's only element. Returns the bits that were there."""
    cdef Number number = number_of(target.dtype)
    if target.size != 1 or number.family == OPAQUE:
        raise ValueError(f"cannot compare and swap {target.size} elements of {target.dtype}")
    cdef Py_buffer view
    PyObject_GetBuffer(target, &view, PyBUF_STRIDED)
    cdef uint64_t seen = swap_sized_if(view.buf, number.size, value, expected)
    PyBuffer_Release(&view)
    return seen
