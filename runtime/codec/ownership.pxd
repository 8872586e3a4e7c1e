from charmlike.runtime.transport.heap cimport Heap


cdef int hand_over(object array, Heap heap) except -1
