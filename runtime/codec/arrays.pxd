from charmlike.runtime.transport.base cimport Envelope, Packet


cdef enum Kind:
    OTHER
    PLAIN_ARRAY
    PLAIN_SCALAR


cdef Kind numpy_kind(object value) except? OTHER
cdef bint is_numpy_scalar(object value) noexcept
cdef object unusual_dtype(object array)
cdef int write_array(Packet packet, object array) except -1
cdef object read_array(Envelope envelope, char** cursor, bint may_keep, object dtype)
cdef int write_scalar(Packet packet, object scalar) except -1
cdef object read_scalar(char** cursor)
cdef int number_of_dtype(object value) noexcept
cdef object dtype_of_number(int type_num)
cdef object copy_array(object array)
cdef bint owns_data(object array) noexcept
cdef bint are_alike(object first, object second) noexcept
cdef bint add_in_place(object total, object more) noexcept
cdef object small_numbers_as_array(object sequence)
