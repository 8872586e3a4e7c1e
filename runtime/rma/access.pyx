"""The operations of a window. Numbers, and packed arrays of the window's own dtype, are dealt with here; the rest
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

from charmlike.runtime.rma.atomics cimport (
    BOOLEAN, FLOATING, OPAQUE, SIGNED, UNSIGNED, as_double, as_signed, from_double, number_of, update_run,
)
from charmlike.runtime.rma.ndarrays cimport (
    NPY_ARRAY_WRITEABLE, PyArray_ScalarAsCtype, _import_array, data_of, packed_length,
)
from charmlike.runtime.rma.part cimport ELEMENT_BITS, MOST_ATTACHED

from functools import partial

from charmlike.runtime.errors import ArgumentError
from charmlike.runtime.reductions.reducers import Reducer
from charmlike.runtime.sync.futures import fulfil

cdef enum:
    LONG_COPY = 65536  # from here on a copy is timed, and lets other threads run
    ELSEWHERE = -1     # an offset that is not simply a number in range

cdef object SUM_REDUCER = Reducer.sum
cdef dict OPS = {
    Reducer.nop: Op.READ, "replace": Op.REPLACE, Reducer.sum: Op.SUM, Reducer.product: Op.PRODUCT,
    Reducer.max: Op.MAX, Reducer.min: Op.MIN, Reducer.logical_and: Op.LOGICAL_AND, Reducer.logical_or: Op.LOGICAL_OR,
    Reducer.logical_xor: Op.LOGICAL_XOR, "bitwise_and": Op.BITWISE_AND, "bitwise_or": Op.BITWISE_OR,
    "bitwise_xor": Op.BITWISE_XOR,
}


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


cdef inline bint within(object edge, Py_ssize_t extent) except -1:
    return edge is None or type(edge) is int and -extent <= edge <= extent


cdef object direct_view(Region region, object offset, object array):
    """The slice, if it is on this host, plainly in bounds, and like that array in shape and dtype."""
    cdef tuple items = <tuple>offset if type(offset) is tuple else (offset,)
    cdef Py_ssize_t axis, extent
    if region.data == NULL or type(array) is not type(region.array) or len(items) > len(region.shape):
        return None
    for axis in range(len(items)):
        item, extent = items[axis], region.shape[axis]
        if type(item) is slice:
            if not (within(item.start, extent) and within(item.stop, extent)):
                return None
        elif type(item) is not int or not -extent <= item < extent:
            return None
    view = region.array[offset]
    return view if type(view) is type(array) and view.shape == array.shape and view.dtype == array.dtype else None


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

    cdef object decode(self, uint64_t bits):
        if self.number.family == SIGNED:
            return as_signed(self.number, bits)
        if self.number.family == FLOATING:
            return as_double(self.number, bits)
        if self.number.family == BOOLEAN:
            return bits != 0
        return bits

    cdef Op checked(self, object op, bint whole) except? Op.READ:
        """With `whole`, an element must change in one step, which rules out complex numbers."""
        if (op is SUM_REDUCER or op is None) and self.number.family != OPAQUE:
            return Op.SUM
        known = OPS.get(SUM_REDUCER if op is None else op) if op.__hash__ is not None else None
        if known is None:
            raise ArgumentError(f"op must be one of {', '.join(map(repr, OPS))}, and not {op!r:.80}")
        cdef Op chosen = <Op><int>known
        if self.number.family == OPAQUE:
            if whole or self.dtype not in ("complex64", "complex128") or chosen > Op.SUM:
                raise ArgumentError(f"this atomic operation is not defined for a window of {self.dtype}")
        elif self.number.family == FLOATING and chosen > Op.MIN:
            raise ArgumentError(f"{op} is not defined for a window of {self.dtype}")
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
                with self.meter.transfers:
                    self.link.put(region.place, at, None, data)
                return self.meter.count(count * size)
            if self.encode(data, &bits):
                region.check(at, 1)
                if region.data != NULL:
                    return self.copy(region.data + at * size, <char*>&bits, size)
                return self.put(self.ndarray(1, self.dtype, (<char*>&bits)[:size]), part, offset)
        elif (view := direct_view(region, offset, data)) is not None:
            with self.meter.transfers:
                view[...] = data
            return self.meter.count(view.nbytes)
        with self.meter.transfers:
            return self.meter.count(self.general.put(region, data, offset_in(part, offset, at)))

    cdef int get(self, object out, Part part, object offset, object future) except -1:
        cdef Py_ssize_t at, size = self.number.size
        cdef Region region = self.region(part, offset, &at)
        cdef Py_ssize_t count = packed_length(out, self.dtype, NPY_ARRAY_WRITEABLE)
        cdef bint simple = at >= 0 and count > 0
        if simple:
            region.check(at, count)
            if region.data != NULL:
                self.copy(data_of(out), region.data + at * size, count * size)
                if future is not None:
                    fulfil(future, out)
                return 0
        cdef list steps = []
        view = None if at >= 0 else direct_view(region, offset, out)
        with self.meter.transfers:
            if view is not None and out.flags.writeable:
                out[...] = view
                self.meter.count(view.nbytes)
            elif simple:
                self.link.get(region.place, at, None, out)
                self.meter.count(count * size)
            else:
                self.meter.count(self.general.get(region, out, offset_in(part, offset, at), steps))
            return self.finish(part, steps, future, out)

    cdef int accumulate(self, object data, Part part, object offset, object op) except -1:
        cdef Op chosen = self.checked(op, False)
        cdef Py_ssize_t at, count
        cdef Region region = self.region(part, offset, &at)
        cdef uint64_t began, bits = 0
        if at >= 0 and self.number.family != OPAQUE:
            count = packed_length(data, self.dtype, 0)
            if region.atomic == NULL and count > 0:
                region.check(at, count)
                with self.meter.transfers:
                    self.link.update(region.place, at, None, data, <int>chosen, None)
                return self.meter.count(count * self.number.size)
            if region.atomic != NULL and (count == 1 or self.encode(data, &bits)):
                region.check(at, 1)
                if count == 1:
                    memcpy(&bits, data_of(data), self.number.size)
                began = self.meter.begin_small(self.number.size)
                region.update(at, chosen, bits)
                return self.meter.end_small(began)
            if region.atomic != NULL and count > 1 and not overlaps(data_of(data), region, at, count):
                region.check(at, count)
                return self.accumulate_packed(region.atomic + at * self.number.size, data_of(data), count, chosen)
        with self.meter.transfers:
            return self.meter.count(self.general.accumulate(region, data, offset_in(part, offset, at), <int>chosen))

    cdef int accumulate_packed(self, char* into, char* values, Py_ssize_t count, Op op) except -1:
        with self.meter.transfers:
            update_run(into, self.number.size, count, self.number, op, values, NULL)
        return self.meter.count(count * self.number.size)

    cdef int get_accumulate(self, data, out, Part part, offset, op, future) except -1:
        cdef Op chosen = self.checked(op, False)
        cdef Py_ssize_t at
        cdef Region region = self.region(part, offset, &at)
        cdef Py_ssize_t count = packed_length(out, self.dtype, NPY_ARRAY_WRITEABLE), size = self.number.size
        cdef list steps = []
        with self.meter.transfers:
            if (
                at >= 0 and count > 0 and region.atomic != NULL and self.number.family != OPAQUE
                and packed_length(data, self.dtype, 0) == count and not overlaps(data_of(data), region, at, count)
                and not 0 < data_of(out) - data_of(data) < count * size
            ):
                region.check(at, count)
                update_run(region.atomic + at * size, size, count, self.number, chosen, data_of(data), data_of(out))
                self.meter.count(count * size)
            else:
                where = offset_in(part, offset, at)
                self.meter.count(self.general.get_accumulate(region, data, out, where, <int>chosen, steps))
            return self.finish(part, steps, future, out)

    cdef object fetch_and_op(self, object value, Part part, object offset, object op):
        cdef Op chosen = self.checked(op, True)
        cdef Py_ssize_t at
        cdef Region region = self.region(part, offset, &at)
        cdef uint64_t began, bits = 0 if chosen == Op.READ else self.bits_of(value)
        if at < 0:
            at = self.general.position(region, offset)
        region.check(at, 1)
        if region.atomic == NULL:
            self.meter.count(self.number.size)
            with self.meter.transfers:
                return self.decode(region.update(at, chosen, bits))
        began = self.meter.begin_small(self.number.size)
        bits = region.update(at, chosen, bits)
        self.meter.end_small(began)
        return self.decode(bits)

    cdef object compare_and_swap(self, object value, object expected, Part part, object offset):
        self.checked(None, True)
        cdef Py_ssize_t at
        cdef Region region = self.region(part, offset, &at)
        cdef uint64_t began, bits = self.bits_of(value), wanted = self.bits_of(expected)
        if at < 0:
            at = self.general.position(region, offset)
        region.check(at, 1)
        if region.atomic == NULL:
            self.meter.count(self.number.size)
            with self.meter.transfers:
                return self.decode(region.swap_if(at, bits, wanted))
        began = self.meter.begin_small(self.number.size)
        bits = region.swap_if(at, bits, wanted)
        self.meter.end_small(began)
        return self.decode(bits)

    cdef int flush(self, Part part) except -1:
        with self.meter.transfers:
            self.link.flush_all() if part is None else self.link.flush(part.pe)
        return 0

    cdef int finish(self, Part part, list steps, object future, object result) except -1:
        """Take the steps once the operation is complete: now, unless there is a future to give the result to."""
        if future is not None:
            steps.append(partial(fulfil, future, result))
        if self.link is not None:
            if future is not None:
                self.link.then(part.pe, steps)
                return 0
            self.link.flush(part.pe)
        for step in steps:
            step()
        return 0


cdef inline bint overlaps(char* values, Region region, Py_ssize_t at, Py_ssize_t count) noexcept:
    """Whether updating the elements in order would change values that are still to be read."""
    return 0 < region.data + at * region.number.size - values < count * region.number.size
