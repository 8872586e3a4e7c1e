cdef enum Shape:
    OPAQUE      # pickle must look at it
    ATTRIBUTES  # pickle would make a bare instance and fill its __dict__
    FIELDS      # a named tuple


cdef Shape shape_of(object cls) except? OPAQUE
cdef str portable_name(object definition)
cdef object look_up(str name)
