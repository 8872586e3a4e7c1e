# The little of NumPy's C interface that windows use. A module calls `_import_array` when it first meets a window.

from cpython.object cimport Py_TYPE, PyObject, PyTypeObject


cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyArrayObject
    ctypedef struct PyArray_Descr
    ctypedef struct PyArrayObject_fields:
        char* data
        int nd
        Py_ssize_t* dimensions
        PyArray_Descr* descr
        int flags
    enum:
        NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_WRITEABLE
    PyTypeObject PyArray_Type

    int _import_array() except -1
    bint PyArray_EquivTypes(PyArray_Descr* first, PyArray_Descr* second)
    void PyArray_ScalarAsCtype(object scalar, void* data)


cdef inline char* data_of(object array) noexcept:
    return (<PyArrayObject_fields*><PyObject*>array).data


cdef inline Py_ssize_t packed_length(object value, object dtype, int flags) noexcept:
    """The size of a plain C-ordered array of that dtype, which has those flags; -1 for anything else."""
    cdef PyArrayObject_fields* array = <PyArrayObject_fields*><PyObject*>value
    cdef PyArray_Descr* wanted = <PyArray_Descr*><PyObject*>dtype
    cdef Py_ssize_t length = 1
    cdef int axis
    flags |= NPY_ARRAY_C_CONTIGUOUS
    if Py_TYPE(value) != &PyArray_Type or array.flags & flags != flags:
        return -1
    if array.descr != wanted and not PyArray_EquivTypes(array.descr, wanted):
        return -1
    for axis in range(array.nd):
        length *= array.dimensions[axis]
    return length
