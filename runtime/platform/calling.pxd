# Calling Python with no tuple or dict made for the call.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

ctypedef object (*Vectorcall)(object callee, PyObject* const* args, size_t count, PyObject* keywords)


cdef extern from "Python.h":
    object PyObject_Vectorcall(object function, PyObject* const* args, size_t count, PyObject* keywords)
    object PyObject_VectorcallMethod(object name, PyObject* const* args, size_t count, PyObject* keywords)

cdef enum:
    FEW_ARGUMENTS = 12


cdef inline object call_with(object callee, object first, tuple args, tuple keywords, Vectorcall vectorcall):
    """The last of `args` are the values of `keywords`, which may be None."""
    cdef PyObject* few[FEW_ARGUMENTS]
    cdef Py_ssize_t at, count = len(args) + 1
    cdef PyObject** vector = few
    if count > FEW_ARGUMENTS:
        vector = <PyObject**>PyMem_Malloc(count * sizeof(PyObject*))
        if vector == NULL:
            raise MemoryError
    vector[0] = <PyObject*>first
    for at in range(1, count):
        vector[at] = PyTuple_GET_ITEM(args, at - 1)
    try:
        if keywords is None:
            return vectorcall(callee, vector, count, NULL)
        return vectorcall(callee, vector, count - len(keywords), <PyObject*>keywords)
    finally:
        if vector != few:
            PyMem_Free(vector)
