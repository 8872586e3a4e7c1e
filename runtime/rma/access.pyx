"""The operations of a window. Numbers, and plain arrays of the window's own dtype, are dealt with here; the rest
goes to `transfers`."""

cimport cython
from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.list cimport PyList_GET_ITEM, PyList_GET_SIZE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyIndex_Check, PyNumber_Index
from libc.float cimport FLT_MAX
from libc.math cimport fabs
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memmove

from charmlike.runtime.reductions.reducers cimport NOP, SUM
from charmlike.runtime.rma.atomics cimport (
    BOOLEAN, FLOATING, OPAQUE, REPLACE, SIGNED, UNSIGNED, as_double, as_signed, from_double, is_defined, number_of,
    operation_of, update_run,
)
from charmlike.runtime.rma.ndarrays cimport (
    NPY_ARRAY_WRITEABLE, PyArray_ScalarAsCtype, _import_array, data_of, is_plain, packed_length, reaches_into,
)
from charmlike.runtime.rma.part cimport ELEMENT_BITS, MOST_ATTACHED
from charmlike.runtime.rma.selection cimport Selection, is_slicing, select

from functools import partial

from charmlike.runtime.errors import ArgumentError
from charmlike.runtime.sync.futures import fulfil

cdef enum:
    LONG_COPY = 65536  # from here on a copy is timed, and lets other threads run
    ELSEWHERE = -1     # an offset that is not simply a number in range


cdef inline int64_t small_number(object value) except? -2:
    """A whole number that is not negative and fits a word, or else ELSEWHERE."""
    cdef int overflow
    if type(value) is not int:
        if not PyIndex_Check(value):
            return ELSEWHERE
        try:
            value = PyNumber_Index(value)
        except TypeError:
            return ELSEWHERE
    return max(PyLong_AsLongLongAndOverflow(value, &overflow), <int64_t>ELSEWHERE)


cdef inline object offset_in(Part part, object offset, Py_ssize_t at):
    return offset if part.region is not None else at


cdef inline bint overlaps(char* values, Region region, Py_ssize_t at, Py_ssize_t count) noexcept:
    """Whether updating the elements in order would change values that are still to be read."""
    return 0 < region.data + at * region.number.size - values < count * region.number.size


cdef inline uint64_t change(Region region, Py_ssize_t at, Op op, uint64_t bits, uint64_t* expected) except? 0xBAD:
    return region.update(at, op, bits) if expected == NULL else region.swap_if(at, bits, expected[0])


@cython.final
cdef class Access:
    def __cinit__(self, site):
        from numpy import ndarray

        from charmlike.runtime.rma import transfers

        _import_array()
        self.general = transfers
        self.ndarray = ndarray
        self.site = site
        self.link = site.link
        self.meter = site.registry.meter
        self.numbered = site.numbered
        self.by_target = site.by_target
        self.dtype = site.dtype
        self.scalar_type = site.dtype.type
        self.number = number_of(site.dtype)

    cdef Part find(self, object target):
        cdef int64_t number = small_number(target) if type(target) is not tuple else ELSEWHERE
        cdef PyObject* known
        if 0 <= number < PyList_GET_SIZE(self.numbered):
            known = PyList_GET_ITEM(self.numbered, number)
            return <Part>known if known != <PyObject*>None else self.site.find(number)
        if type(target) is tuple:
            try:
                return <Part>self.by_target[target]
            except (KeyError, TypeError):
                pass
        return self.site.find(target)

    cdef Region region(self, Part part, object offset, Py_ssize_t* at):
        at[0] = small_number(offset)
        if part.region is not None:
            return part.region
        cdef uint64_t serial = at[0] >> ELEMENT_BITS
        cdef Region region = part.attached.get(serial % MOST_ATTACHED)
        if region is None or region.serial != serial or region.seal[0] != serial:
            from charmlike.runtime.rma.attachments import attached_region

            if not PyIndex_Check(offset):
                raise ArgumentError(f"an offset in a dynamic window is an address from attach, not {offset!r:.80}")
            region = attached_region(self.site, part, PyNumber_Index(offset))
        at[0] &= (1LL << ELEMENT_BITS) - 1
        return region

    cdef bint encode(self, object value, uint64_t* bits) except -1:
        """Whether it is a number that plainly fits."""
        cdef Number number = self.number
        cdef int overflow
        cdef int64_t whole
        cdef double real
        if type(value) is int:
            whole = PyLong_AsLongLongAndOverflow(value, &overflow)
            if number.family == FLOATING:
                bits[0] = from_double(number, whole)
                return not overflow
            bits[0] = <uint64_t>whole << 64 - 8 * number.size >> 64 - 8 * number.size
            if number.family == SIGNED:
                return not overflow and as_signed(number, bits[0]) == whole
            return number.family == UNSIGNED and whole >= 0 and bits[0] == <uint64_t>whole
        if type(value) is float and number.family == FLOATING:
            real = PyFloat_AS_DOUBLE(value)
            bits[0] = from_double(number, real)
            return number.size == 8 or fabs(real) <= FLT_MAX
        if type(value) is self.scalar_type and number.family != OPAQUE:
            bits[0] = 0
            PyArray_ScalarAsCtype(value, bits)
            return True
        return False

    cdef uint64_t bits_of(self, object value) except? 0xBAD:
        cdef uint64_t bits
        return bits if self.encode(value, &bits) else self.general.bits_of(value, self.dtype)

    cdef object array_of(self, uint64_t bits):
        return self.ndarray(1, self.dtype, (<char*>&bits)[:self.number.size])

    cdef object decode(self, uint64_t bits):
        if self.number.family == SIGNED:
            return as_signed(self.number, bits)
        if self.number.family == FLOATING:
            return as_double(self.number, bits)
        if self.number.family == BOOLEAN:
            return bits != 0
        return bits

    cdef Op checked(self, object op, bint whole) except -1:
        """With `whole`, an element must change in one step, which rules out complex numbers."""
        cdef Op chosen = SUM if op is None else operation_of(op)
        if is_defined(self.number, chosen):
            return chosen
        if whole or self.dtype not in ("complex64", "complex128") or chosen not in (NOP, SUM, REPLACE):
            what = "this atomic operation" if op is None or whole and self.number.family == OPAQUE else op
            raise ArgumentError(f"{what} is not defined for a window of {self.dtype}")
        return chosen

    cdef int copy(self, char* into, char* source, size_t size) except -1:
        cdef uint64_t began, word
        if size >= LONG_COPY:
            with self.meter.transfers:
                with nogil:
                    memmove(into, source, size)
            return self.meter.count(size)
        began = self.meter.begin_small(size)
        if size == 8:
            memcpy(&word, source, 8)
            memcpy(into, &word, 8)
        else:
            memmove(into, source, size)
        return self.meter.end_small(began)

    cdef bint copy_slice(self, Region region, object offset, object array, bint inward) except -1:
        """Whether it could be put or got as it is. From another host, it has only begun to come."""
        if not (is_slicing(offset) and is_plain(array, self.dtype, 0 if inward else NPY_ARRAY_WRITEABLE)):
            return False
        cdef Selection chosen = select(region, offset, ())
        cdef size_t size = chosen.count * self.number.size
        cdef uint64_t began
        if not chosen.is_like(array):
            return False
        if region.data == NULL:
            if packed_length(array, self.dtype, 0) < 0:
                return False
            self.copy_by_link(region, chosen.start, chosen.strides, array, size, inward)
        elif reaches_into(array, region.data, region.size * self.number.size):
            return False
        elif size >= LONG_COPY:
            with self.meter.transfers:
                chosen.copy(region.data, array, inward)
            self.meter.count(size)
        else:
            began = self.meter.begin_small(size)
            chosen.copy(region.data, array, inward)
            self.meter.end_small(began)
        return True

    cdef int copy_by_link(self, Region region, Py_ssize_t at, tuple strides, array, size_t size, bint inward) except -1:
        with self.meter.transfers:
            if inward:
                self.link.put(region.place, at, strides, array)
            else:
                self.link.get(region.place, at, strides, array)
        return self.meter.count(size)

    cdef int put(self, object data, Part part, object offset) except -1:
        cdef Py_ssize_t at, count, size = self.number.size
        cdef Region region = self.region(part, offset, &at)
        cdef uint64_t bits
        if at >= 0:
            count = packed_length(data, self.dtype, 0)
            if count > 0:
                region.check(at, count)
                if region.data != NULL:
                    return self.copy(region.data + at * size, data_of(data), count * size)
                return self.copy_by_link(region, at, None, data, count * size, True)
            if self.encode(data, &bits):
                region.check(at, 1)
                if region.data != NULL:
                    return self.copy(region.data + at * size, <char*>&bits, size)
                return self.copy_by_link(region, at, None, self.array_of(bits), size, True)
        elif self.copy_slice(region, offset, data, True):
            return 0
        with self.meter.transfers:
            return self.meter.count(self.general.put(region, data, offset_in(part, offset, at)))

    cdef int get(self, object out, Part part, object offset, object future) except -1:
        cdef Py_ssize_t at, size = self.number.size
        cdef Region region = self.region(part, offset, &at)
        cdef Py_ssize_t count = packed_length(out, self.dtype, NPY_ARRAY_WRITEABLE)
        cdef list steps = None
        if at >= 0 and count > 0:
            region.check(at, count)
            if region.data != NULL:
                self.copy(data_of(out), region.data + at * size, count * size)
            else:
                self.copy_by_link(region, at, None, out, count * size, False)
        elif not self.copy_slice(region, offset, out, False):
            steps = []
            with self.meter.transfers:
                self.meter.count(self.general.get(region, out, offset_in(part, offset, at), steps))
        if region.data == NULL:
            return self.finish(part, steps or [], future, out)
        if future is not None:
            fulfil(future, out)
        return 0

    cdef int accumulate(self, object data, Part part, object offset, object op) except -1:
        cdef Op chosen = self.checked(op, False)
        cdef Py_ssize_t at, count, size = self.number.size
        cdef Region region = self.region(part, offset, &at)
        cdef uint64_t began, bits = 0
        if at >= 0 and self.number.family != OPAQUE:
            count = packed_length(data, self.dtype, 0)
            if region.atomic == NULL:
                if count < 0 and self.encode(data, &bits):
                    data, count = self.array_of(bits), 1
                if count > 0:
                    region.check(at, count)
                    with self.meter.transfers:
                        self.link.update(region.place, at, None, data, chosen, None)
                    return self.meter.count(count * size)
            elif count == 1 or self.encode(data, &bits):
                region.check(at, 1)
                if count == 1:
                    memcpy(&bits, data_of(data), size)
                began = self.meter.begin_small(size)
                region.update(at, chosen, bits)
                return self.meter.end_small(began)
            elif count > 1 and not overlaps(data_of(data), region, at, count):
                return self.update_packed(region, at, count, chosen, data_of(data), NULL)
        with self.meter.transfers:
            return self.meter.count(self.general.accumulate(region, data, offset_in(part, offset, at), chosen))

    cdef int update_packed(self, Region region, Py_ssize_t at, Py_ssize_t count, Op op, char* new, char* old) except -1:
        region.check(at, count)
        with self.meter.transfers:
            update_run(region.atomic + at * self.number.size, self.number.size, count, self.number, op, new, old)
        return self.meter.count(count * self.number.size)

    cdef int get_accumulate(self, data, out, Part part, offset, op, future) except -1:
        cdef Op chosen = self.checked(op, False)
        cdef Py_ssize_t at
        cdef Region region = self.region(part, offset, &at)
        cdef Py_ssize_t count = packed_length(out, self.dtype, NPY_ARRAY_WRITEABLE), size = self.number.size
        cdef list steps = []
        if (
            at >= 0 and count > 0 and region.atomic != NULL and self.number.family != OPAQUE
            and packed_length(data, self.dtype, 0) == count and not overlaps(data_of(data), region, at, count)
            and not 0 < data_of(out) - data_of(data) < count * size
        ):
            self.update_packed(region, at, count, chosen, data_of(data), data_of(out))
        else:
            data, offset = self.scalar_type() if chosen == NOP else data, offset_in(part, offset, at)
            with self.meter.transfers:
                self.meter.count(self.general.get_accumulate(region, data, out, offset, chosen, steps))
        return self.finish(part, steps, future, out)

    cdef object fetch_and_op(self, object value, Part part, object offset, object op):
        cdef Op chosen = self.checked(op, True)
        return self.fetch(part, offset, chosen, 0 if chosen == NOP else self.bits_of(value), NULL)

    cdef object compare_and_swap(self, object value, object expected, Part part, object offset):
        self.checked(None, True)
        cdef uint64_t bits = self.bits_of(value), wanted = self.bits_of(expected)
        return self.fetch(part, offset, REPLACE, bits, &wanted)

    cdef inline object fetch(self, Part part, object offset, Op op, uint64_t bits, uint64_t* expected):
        """Change one element, or with `expected` only one that has those bits, and return what was there."""
        cdef Py_ssize_t at
        cdef Region region = self.region(part, offset, &at)
        cdef uint64_t began
        if at < 0:
            at = self.general.position(region, offset)
        region.check(at, 1)
        if region.atomic == NULL:
            with self.meter.transfers:
                bits = change(region, at, op, bits, expected)
            self.meter.count(self.number.size)
        else:
            began = self.meter.begin_small(self.number.size)
            bits = change(region, at, op, bits, expected)
            self.meter.end_small(began)
        return self.decode(bits)

    cdef int finish(self, Part part, list steps, object future, object result) except -1:
        """Take the steps once the operation is complete: now, unless there is a future to give the result to."""
        if future is not None:
            steps.append(partial(fulfil, future, result))
        if self.link is not None:
            if future is not None:
                self.link.begun(part.pe).extend(steps)
                return 0
            self.link.flush(part.pe)
        for step in steps:
            step()
        return 0
