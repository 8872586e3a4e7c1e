# The little of NumPy's C interface that windows use. A module calls `_import_array` when it first meets a window.

from cpython.object cimport Py_TYPE, PyObject, PyTypeObject


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArrayObject
    ctypedef struct PyArray_Descr
    ctypedef struct PyArrayObject_fields:
        char* data
        int nd
        Py_ssize_t* dimensions
        Py_ssize_t* strides
        PyArray_Descr* descr
        int flags
    enum:
        NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE
    PyTypeObject PyArray_Type

    int _import_array() except -1
    Py_ssize_t PyArray_ITEMSIZE(PyArrayObject* array)
    bint PyArray_EquivTypes(PyArray_Descr* first, PyArray_Descr* second)
    void PyArray_ScalarAsCtype(object scalar, void* data)


cdef inline PyArrayObject_fields* fields_of(object array) noexcept:
    return <PyArrayObject_fields*><PyObject*>array


cdef inline char* data_of(object array) noexcept:
    return fields_of(array).data


cdef inline Py_ssize_t width_of(object array) noexcept:
    return PyArray_ITEMSIZE(<PyArrayObject*><PyObject*>array)


cdef inline Py_ssize_t length_of(object array) noexcept:
    cdef Py_ssize_t length = 1
    cdef int axis
    for axis in range(fields_of(array).nd):
        length *= fields_of(array).dimensions[axis]
    return length


cdef inline bint is_plain(object value, object dtype, int flags) noexcept:
    """Whether it is an array, and not of a subclass, with that dtype and those flags."""
    cdef PyArray_Descr* wanted = <PyArray_Descr*><PyObject*>dtype
    if Py_TYPE(value) != &PyArray_Type or fields_of(value).flags & flags != flags:
        return False
    return fields_of(value).descr == wanted or PyArray_EquivTypes(fields_of(value).descr, wanted)


cdef inline Py_ssize_t packed_length(object value, object dtype, int flags) noexcept:
    """The size of such an array in C order; -1 for anything else."""
    return length_of(value) if is_plain(value, dtype, flags | NPY_ARRAY_C_CONTIGUOUS) else -1


cdef inline bint reaches_into(object array, char* memory, Py_ssize_t size) noexcept:
    """Whether any of those bytes lies between the array's ends."""
    cdef PyArrayObject_fields* fields = fields_of(array)
    cdef Py_ssize_t reach, low = 0, high = width_of(array)
    cdef int axis
    for axis in range(fields.nd):
        reach = fields.strides[axis] * (fields.dimensions[axis] - 1)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return fields.data + low < memory + size and memory < fields.data + high
