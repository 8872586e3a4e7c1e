"""NumPy arrays and scalars as bytes. NumPy is imported only once one is met, which keeps other jobs quick to start."""

from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport Py_TYPE, PyObject, PyObject_TypeCheck, PyTypeObject
from cpython.ref cimport Py_INCREF
from cpython.sequence cimport PySequence_Fast_GET_SIZE, PySequence_Fast_ITEMS
from libc.stdint cimport uint8_t, uint32_t
from libc.string cimport memcmp, memcpy

from charmlike.runtime.codec.ownership cimport hand_over
from charmlike.runtime.transport.base cimport reserve
from charmlike.runtime.transport.heap cimport Block, contents, copy_bulk

import sys


cdef extern from "numpy/arrayobject.h":
    ctypedef Py_ssize_t npy_intp
    ctypedef struct PyArrayObject
    ctypedef struct PyArray_Descr:
        char byteorder
        int type_num
    enum:
        NPY_INT64, NPY_DOUBLE, NPY_CLONGDOUBLE, NPY_OBJECT, NPY_HALF, NPY_NTYPES_LEGACY
        NPY_MAXDIMS, NPY_LIST_PICKLE, NPY_KEEPORDER
        NPY_ARRAY_C_CONTIGUOUS, NPY_ARRAY_F_CONTIGUOUS, NPY_ARRAY_OWNDATA, NPY_ARRAY_WRITEABLE
    PyTypeObject PyArray_Type
    PyTypeObject PyGenericArrType_Type
    PyTypeObject PyArrayDescr_Type

    int _import_array() except -1
    PyArray_Descr* PyArray_DESCR(PyArrayObject* array)
    int PyArray_NDIM(PyArrayObject* array)
    npy_intp PyArray_SIZE(PyArrayObject* array)
    bint PyArray_ISCARRAY(PyArrayObject* array)
    int PyArray_FLAGS(PyArrayObject* array)
    npy_intp* PyArray_DIMS(PyArrayObject* array)
    npy_intp PyArray_ITEMSIZE(PyArrayObject* array)
    void* PyArray_DATA(PyArrayObject* array)
    int PyArray_CopyInto(PyArrayObject* target, PyArrayObject* source) except -1
    object PyArray_NewCopy(PyArrayObject* array, int order)
    object PyArray_NewFromDescr(
        PyTypeObject* subtype, PyArray_Descr* stolen, int ndim, npy_intp* shape, npy_intp* strides, void* data,
        int flags, PyObject* parent
    )
    PyArray_Descr* PyArray_DescrFromType(int type_num)
    object PyArray_Scalar(void* data, PyArray_Descr* dtype, PyObject* base)
    void PyArray_ScalarAsCtype(object scalar, void* data)
    npy_intp PyDataType_ELSIZE(PyArray_Descr* dtype)
    PyObject* PyDataType_METADATA(PyArray_Descr* dtype)
    bint PyDataType_FLAGCHK(PyArray_Descr* dtype, int flag)
    bint PyDataType_REFCHK(PyArray_Descr* dtype)

cdef enum:
    LARGEST_INLINE = 2048  # past this, one copy into a block beats three through the inbox
    SHORT_SUM = 256
    FORTRAN = 1
    IN_BLOCK = 2

cdef packed struct Layout:
    uint8_t type_num
    uint8_t ndim
    uint8_t flags

cdef bint loaded = False
cdef dict modules = sys.modules
cdef dict scalar_types = {}
cdef PyArray_Descr* usual_dtypes[NPY_HALF + 1]


cdef inline bint is_number(int type_num) noexcept:
    return type_num <= NPY_CLONGDOUBLE or type_num == NPY_HALF


cdef int load() except -1:
    global loaded
    _import_array()
    for type_num in range(NPY_HALF + 1):
        if is_number(type_num):
            usual_dtypes[type_num] = PyArray_DescrFromType(type_num)
            scalar_types[(<object>usual_dtypes[type_num]).type] = type_num
    usual_dtypes[<int>NPY_OBJECT] = PyArray_DescrFromType(NPY_OBJECT)
    loaded = True
    return 0


cdef Kind numpy_kind(object value) except? OTHER:
    """Whether it is an array or scalar whose bytes say everything about its values."""
    if not loaded:
        if "numpy" not in modules or type(value).__module__ != "numpy":
            return OTHER
        load()
    cdef PyArray_Descr* dtype
    if Py_TYPE(value) == &PyArray_Type:
        dtype = PyArray_DESCR(<PyArrayObject*>value)
        if is_number(dtype.type_num) or dtype.type_num < NPY_NTYPES_LEGACY and not (
            PyDataType_REFCHK(dtype)
            or PyDataType_FLAGCHK(dtype, NPY_LIST_PICKLE)
            or PyArray_ITEMSIZE(<PyArrayObject*>value) == 0
        ):
            return PLAIN_ARRAY
    elif is_numpy_scalar(value) and type(value) in scalar_types:
        return PLAIN_SCALAR
    return OTHER


cdef bint is_numpy_scalar(object value) noexcept:
    """Reliable after `numpy_kind` has seen the value."""
    return loaded and PyObject_TypeCheck(value, &PyGenericArrType_Type)


cdef int number_of_dtype(object value) noexcept:
    """-1 unless it is the one dtype that NumPy keeps for a kind of number, or for objects."""
    if not loaded or not PyObject_TypeCheck(value, &PyArrayDescr_Type):
        return -1
    cdef int type_num = (<PyArray_Descr*>value).type_num
    return type_num if 0 <= type_num <= NPY_HALF and usual_dtypes[type_num] == <PyArray_Descr*>value else -1


cdef object dtype_of_number(int type_num):
    if not loaded:
        load()
    return <object>usual_dtypes[type_num]


cdef object copy_array(object array):
    return PyArray_NewCopy(<PyArrayObject*>array, NPY_KEEPORDER)


cdef bint owns_data(object array) noexcept:
    return PyArray_FLAGS(<PyArrayObject*>array) & NPY_ARRAY_OWNDATA


cdef bint are_alike(object first, object second) noexcept:
    """Whether both are plain arrays of one shape and the very same dtype."""
    cdef PyArrayObject* one = <PyArrayObject*>first
    cdef PyArrayObject* other = <PyArrayObject*>second
    return (
        loaded and Py_TYPE(first) == &PyArray_Type and Py_TYPE(second) == &PyArray_Type
        and PyArray_DESCR(one) == PyArray_DESCR(other) and PyArray_NDIM(one) == PyArray_NDIM(other) > 0
        and memcmp(PyArray_DIMS(one), PyArray_DIMS(other), PyArray_NDIM(one) * sizeof(npy_intp)) == 0
    )


cdef bint add_in_place(object total, object more) noexcept:
    """For short arrays that are alike, where calling NumPy would cost more than the sum. Returns whether it did."""
    cdef PyArrayObject* one = <PyArrayObject*>total
    cdef PyArrayObject* other = <PyArrayObject*>more
    cdef npy_intp at, count = PyArray_SIZE(one)
    if count > SHORT_SUM or not PyArray_ISCARRAY(one) or not PyArray_ISCARRAY(other):
        return False
    if PyArray_DESCR(one) == usual_dtypes[NPY_DOUBLE]:
        for at in range(count):
            (<double*>PyArray_DATA(one))[at] += (<double*>PyArray_DATA(other))[at]
    elif PyArray_DESCR(one) == usual_dtypes[NPY_INT64]:
        for at in range(count):
            (<unsigned long long*>PyArray_DATA(one))[at] += (<unsigned long long*>PyArray_DATA(other))[at]
    else:
        return False
    return True


cdef object small_numbers_as_array(object sequence):
    """What `np.array` makes of a list or tuple of floats and 32-bit ints; None for anything else."""
    cdef npy_intp at, count = PySequence_Fast_GET_SIZE(sequence)
    cdef PyObject** items = PySequence_Fast_ITEMS(sequence)
    cdef bint whole = count > 0
    cdef int overflow
    cdef long long number
    for at in range(count):
        if type(<object>items[at]) is float:
            whole = False
        elif type(<object>items[at]) is not int:
            return None
        else:
            number = PyLong_AsLongLongAndOverflow(<object>items[at], &overflow)
            if overflow or number != <int>number:
                return None
    if not loaded:
        load()
        return small_numbers_as_array(sequence)  # importing lets other threads change it
    array = new_array(usual_dtypes[NPY_INT64 if whole else NPY_DOUBLE], 1, &count, NULL, False)
    cdef void* data = PyArray_DATA(<PyArrayObject*>array)
    for at in range(count):
        if whole:
            (<long long*>data)[at] = <object>items[at]
        else:
            (<double*>data)[at] = <object>items[at]
    return array


cdef object new_array(PyArray_Descr* dtype, int ndim, npy_intp* shape, void* data, bint fortran):
    cdef int flags = NPY_ARRAY_F_CONTIGUOUS if fortran else 0
    if data != NULL:
        flags |= NPY_ARRAY_WRITEABLE
    Py_INCREF(<object>dtype)
    return PyArray_NewFromDescr(&PyArray_Type, dtype, ndim, shape, NULL, data, flags, NULL)


cdef object unusual_dtype(object array):
    """None if its number says all about it."""
    cdef PyArray_Descr* dtype = PyArray_DESCR(<PyArrayObject*>array)
    if is_number(dtype.type_num) and dtype.byteorder != b">" and PyDataType_METADATA(dtype) == NULL:
        return None
    return <object>dtype


cdef int write_array(Packet packet, object value) except -1:
    cdef PyArrayObject* array = <PyArrayObject*>value
    cdef PyArray_Descr* dtype = PyArray_DESCR(array)
    cdef int order = PyArray_FLAGS(array) & (NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_F_CONTIGUOUS)
    cdef int axis, ndim = PyArray_NDIM(array)
    cdef size_t size = PyArray_ITEMSIZE(array)
    for axis in range(ndim):
        size *= PyArray_DIMS(array)[axis]

    cdef Layout* layout = <Layout*>reserve(packet, sizeof(Layout) + ndim * sizeof(npy_intp))
    layout.type_num = dtype.type_num
    layout.ndim = ndim
    layout.flags = (FORTRAN if order == NPY_ARRAY_F_CONTIGUOUS else 0) | (IN_BLOCK if size > LARGEST_INLINE else 0)
    for axis in range(ndim):
        memcpy(<char*>(layout + 1) + axis * sizeof(npy_intp), &PyArray_DIMS(array)[axis], sizeof(npy_intp))

    cdef char* target
    if size > LARGEST_INLINE:
        write_uint32(packet, packet.block_count)
        target = contents(packet.attach(size))
    else:
        target = reserve(packet, size)
    if order:
        copy_bulk(target, <char*>PyArray_DATA(array), size)
    else:
        view = new_array(dtype, ndim, PyArray_DIMS(array), target, False)
        PyArray_CopyInto(<PyArrayObject*>view, array)
    return 0


cdef object read_array(Envelope envelope, char** cursor, bint may_keep, object dtype):
    """`dtype` is what `unusual_dtype` gave."""
    if not loaded:
        load()
    cdef Layout layout = (<Layout*>cursor[0])[0]
    cursor[0] += sizeof(Layout)
    cdef npy_intp shape[NPY_MAXDIMS]
    cdef size_t size = 1
    for axis in range(layout.ndim):
        memcpy(&shape[axis], cursor[0], sizeof(npy_intp))
        cursor[0] += sizeof(npy_intp)
        size *= shape[axis]

    if dtype is None:
        dtype = <object>usual_dtypes[layout.type_num]
    size *= PyDataType_ELSIZE(<PyArray_Descr*>dtype)

    cdef char* data = cursor[0]
    cdef Block* block
    if layout.flags & IN_BLOCK:
        block = envelope.block(read_uint32(cursor))
        data = contents(block)
        if may_keep and envelope.heap.keep(block):
            array = new_array(<PyArray_Descr*>dtype, layout.ndim, shape, data, layout.flags & FORTRAN)
            hand_over(array, envelope.heap)
            return array
    else:
        cursor[0] += size
    array = new_array(<PyArray_Descr*>dtype, layout.ndim, shape, NULL, layout.flags & FORTRAN)
    copy_bulk(<char*>PyArray_DATA(<PyArrayObject*>array), data, size)
    return array


cdef int write_scalar(Packet packet, object scalar) except -1:
    cdef int type_num = scalar_types[type(scalar)]
    cdef size_t size = PyDataType_ELSIZE(usual_dtypes[type_num])
    cdef long double aligned[2]
    PyArray_ScalarAsCtype(scalar, aligned)
    cdef char* target = reserve(packet, 1 + size)
    target[0] = type_num
    memcpy(target + 1, aligned, size)
    return 0


cdef object read_scalar(char** cursor):
    if not loaded:
        load()
    cdef PyArray_Descr* dtype = usual_dtypes[<uint8_t>cursor[0][0]]
    cdef long double aligned[2]
    memcpy(aligned, cursor[0] + 1, PyDataType_ELSIZE(dtype))
    cursor[0] += 1 + PyDataType_ELSIZE(dtype)
    return PyArray_Scalar(aligned, dtype, NULL)


cdef inline int write_uint32(Packet packet, uint32_t number) except -1:
    memcpy(reserve(packet, 4), &number, 4)
    return 0


cdef inline uint32_t read_uint32(char** cursor) noexcept:
    cdef uint32_t number
    memcpy(&number, cursor[0], 4)
    cursor[0] += 4
    return number
