cdef enum:
    MOST_REMEMBERED = 1024  # a program may make classes without end


cdef str portable_name(object definition)
cdef str portable_global(object value, str name)
cdef object look_up(str name)
