cimport cython


@cython.final
cdef class Recipe:
    cdef object maker
    cdef bint is_bare  # the maker is a class, and its __init__ is not to run
    cdef tuple args
    cdef list items
    cdef object pairs  # keys and items in turn, or a dict to update it with
    cdef object state


cdef object recipe_for(object value)
cdef int add_items(object value, list items) except -1
cdef int add_pairs(object value, object pairs) except -1
cdef int set_state(object value, object state) except -1
