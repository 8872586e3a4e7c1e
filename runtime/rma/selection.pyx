"""The elements of a region that an offset stands for."""

cimport cython
from cpython.number cimport PyNumber_Index
from cpython.slice cimport PySlice_GetIndicesEx
from libc.string cimport memcpy

from charmlike.runtime.rma.ndarrays cimport PyArrayObject_fields, fields_of, width_of

from charmlike.runtime.errors import ArgumentError, WindowBoundsError

cdef object WHOLE_AXIS = slice(None)

cdef enum:
    LONG_COPY = 8192  # elements; from here on other threads may run


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Selection:
    """`count` elements from `start`. Steps are in elements too."""

    @property
    def shape(self):
        return tuple([self.extents[axis] for axis in range(self.axes)])

    @property
    def strides(self):
        """The shape and the steps, or None if the elements are consecutive."""
        cdef Py_ssize_t axis, packed = 1
        for axis in reversed(range(self.axes if self.count else 0)):
            if self.extents[axis] > 1 and self.steps[axis] != packed:
                return self.shape, tuple([self.steps[each] for each in range(self.axes)])
            packed *= self.extents[axis]
        return None

    cdef void add_axis(self, Py_ssize_t extent, Py_ssize_t step) noexcept:
        self.extents[self.axes], self.steps[self.axes] = extent, step
        self.axes += 1
        self.count *= extent

    cdef bint is_like(self, object array) noexcept:
        """Whether it has elements, in that array's shape."""
        cdef PyArrayObject_fields* fields = fields_of(array)
        cdef int axis
        if fields.nd != self.axes or not self.count:
            return False
        for axis in range(self.axes):
            if fields.dimensions[axis] != self.extents[axis]:
                return False
        return True

    cdef void copy(self, char* memory, object array, bint inward) noexcept:
        """To or from an array that it is like, and that lies elsewhere. `memory` is the region's."""
        cdef PyArrayObject_fields* fields = fields_of(array)
        cdef Py_ssize_t width = width_of(array)
        memory += self.start * width
        if self.count < LONG_COPY:
            self.copy_along(0, memory, fields.data, fields.strides, width, inward)
        else:
            with nogil:
                self.copy_along(0, memory, fields.data, fields.strides, width, inward)

    cdef void copy_along(
        self, int axis, char* chosen, char* other, Py_ssize_t* strides, Py_ssize_t width, bint inward
    ) noexcept nogil:
        cdef Py_ssize_t at, count = 1, step = width, stride = width
        if self.axes:
            count, step, stride = self.extents[axis], self.steps[axis] * width, strides[axis]
        if axis + 1 < self.axes:
            for at in range(count):
                self.copy_along(axis + 1, chosen + at * step, other + at * stride, strides, width, inward)
        elif inward:
            copy_run(chosen, step, other, stride, count, width)
        else:
            copy_run(other, stride, chosen, step, count, width)


cdef inline void copy_each(
    char* into, Py_ssize_t step, char* source, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t width
) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(count):
        memcpy(into + at * step, source + at * stride, width)


cdef void copy_run(
    char* into, Py_ssize_t step, char* source, Py_ssize_t stride, Py_ssize_t count, Py_ssize_t width
) noexcept nogil:
    # A width that the compiler knows is a move instead of a call.
    if step == width == stride:
        memcpy(into, source, count * width)
    elif width == 8:
        copy_each(into, step, source, stride, count, 8)
    elif width == 4:
        copy_each(into, step, source, stride, count, 4)
    elif width == 16:
        copy_each(into, step, source, stride, count, 16)
    elif width == 2:
        copy_each(into, step, source, stride, count, 2)
    elif width == 1:
        copy_each(into, step, source, stride, count, 1)
    else:
        copy_each(into, step, source, stride, count, width)


cpdef Selection select(Region region, object offset, tuple shape):
    """A number selects as many elements as `shape` has, from there on. Anything else indexes as in NumPy."""
    cdef Selection chosen = Selection.__new__(Selection)
    cdef Py_ssize_t axis, step = 1
    chosen.count = 1
    if is_slicing(offset):
        index(chosen, region, tuple(offset) if isinstance(offset, tuple) else (offset,))
        return chosen
    for extent in shape:
        chosen.add_axis(extent, 0)
    for axis in reversed(range(chosen.axes)):
        chosen.steps[axis] = step
        step *= chosen.extents[axis]
    start = integer(offset)
    if not 0 <= start <= region.size - chosen.count:
        region.refuse(start, chosen.count)
    chosen.start = start
    return chosen


cdef int index(Selection chosen, Region region, tuple items) except -1:
    cdef Py_ssize_t axis, extent, first, last, every, length, axes = len(region.shape), given = len(items)
    cdef Py_ssize_t dots = 0, step = region.size
    while dots < given and items[dots] is not Ellipsis:
        dots += 1
    cdef Py_ssize_t left_out = axes - given + (dots < given)
    if left_out < 0:
        raise WindowBoundsError(f"{items!r} has too many indexes for {region.name}, of shape {region.shape}")
    for axis in range(axes):
        item = items[axis] if axis < dots else WHOLE_AXIS if axis < dots + left_out else items[axis + 1 - left_out]
        extent = region.shape[axis]
        step //= max(extent, 1)
        if type(item) is slice and is_edge((<slice>item).start, extent) and is_edge((<slice>item).stop, extent):
            if (<slice>item).step is not None and not integer((<slice>item).step):
                raise ArgumentError("a slice's step cannot be zero")
            PySlice_GetIndicesEx(item, extent, &first, &last, &every, &length)
            chosen.add_axis(length, every * step if length > 1 else 1)
        elif type(item) is bool:
            raise ArgumentError(f"an index is an integer or a slice, not {item}")
        elif type(item) is not slice and -extent <= (number := integer(item)) < extent:
            first = number % <object>extent
        else:
            raise WindowBoundsError(
                f"{item} is out of bounds for axis {axis} of {region.name}, of shape {region.shape}"
            )
        chosen.start += first * step
    if not chosen.count:
        chosen.start = 0
    return 0


cdef inline bint is_edge(object edge, Py_ssize_t extent) except -1:
    return edge is None or -extent <= integer(edge) <= extent


cdef inline object integer(object value):
    if type(value) is int:
        return value
    try:
        return PyNumber_Index(value)
    except TypeError:
        raise ArgumentError(f"an offset is an integer, a slice or a tuple of those, not {value!r:.80}") from None
