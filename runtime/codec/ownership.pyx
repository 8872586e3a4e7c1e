"""NumPy's memory handler for blocks of the heap. An array in one owns its data like any other, and can be resized."""

from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF
from libc.stdint cimport uint8_t
from libc.stdlib cimport calloc, free, malloc, realloc
from libc.string cimport memcpy, strcpy

from charmlike.runtime.transport.heap cimport LINE, Block


cdef extern from "numpy/ndarraytypes.h":
    ctypedef struct PyArrayObject
    ctypedef struct PyArrayObject_fields:
        PyObject* mem_handler
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void* ctx, size_t size) noexcept
        void* (*calloc)(void* ctx, size_t count, size_t size) noexcept
        void* (*realloc)(void* ctx, void* data, size_t size) noexcept
        void (*free)(void* ctx, void* data, size_t size) noexcept
    ctypedef struct PyDataMem_Handler:
        char name[127]
        uint8_t version
        PyDataMemAllocator allocator
    enum:
        NPY_ARRAY_OWNDATA
    void PyArray_ENABLEFLAGS(PyArrayObject* array, int flags)


cdef class Handler:
    cdef PyDataMem_Handler functions
    cdef Heap heap
    cdef object capsule

    def __cinit__(self, Heap heap):
        self.heap = heap
        strcpy(self.functions.name, b"charmlike")
        self.functions.version = 1
        self.functions.allocator = PyDataMemAllocator(<void*>heap, allocate, allocate_zeros, reallocate, deallocate)
        self.capsule = PyCapsule_New(&self.functions, b"mem_handler", NULL)


cdef dict handlers = {}


cdef int hand_over(object array, Heap heap) except -1:
    cdef Handler handler = handlers.get(heap)
    if handler is None:
        handler = handlers[heap] = Handler(heap)
    Py_INCREF(handler.capsule)
    (<PyArrayObject_fields*>array).mem_handler = <PyObject*>handler.capsule
    PyArray_ENABLEFLAGS(<PyArrayObject*>array, NPY_ARRAY_OWNDATA)
    return 0


cdef inline Block* block_of(Heap heap, void* data) noexcept:
    return <Block*>(<char*>data - LINE) if heap.base <= <char*>data < heap.base + heap.span else NULL


cdef void* allocate(void* heap, size_t size) noexcept:
    return malloc(size)


cdef void* allocate_zeros(void* heap, size_t count, size_t size) noexcept:
    return calloc(count, size)


cdef void* reallocate(void* heap, void* data, size_t size) noexcept:
    cdef Block* block = block_of(<Heap>heap, data)
    if block == NULL:
        return realloc(data, size)
    cdef void* moved = malloc(size)
    if moved != NULL:
        memcpy(moved, data, min(size, block.size))
        (<Heap>heap).give_back(block)
    return moved


cdef void deallocate(void* heap, void* data, size_t size) noexcept:
    cdef Block* block = block_of(<Heap>heap, data)
    if block == NULL:
        free(data)
    else:
        (<Heap>heap).give_back(block)
