cimport cython


cdef enum Kind:
    ATTRIBUTES  # pickle would make a bare instance and fill its __dict__
    SLOTS       # or its slots
    FIELDS      # a named tuple
    STANDARD    # the standard library says how to make it, and runs none of the user's code to say so
    HOOKED      # any code may say
    ERROR       # an exception, which must arrive even if its class cannot make it again


@cython.final
cdef class Shape:
    cdef Kind kind
    cdef tuple slots
    cdef object cls
    cdef bint is_registered  # with copyreg
    cdef dict members  # of the class, which the kind depends on
    cdef unsigned int version


cdef Shape shape_of(object cls)
cdef bint is_plain_error(object error) except -1
