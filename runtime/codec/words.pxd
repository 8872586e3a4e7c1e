cdef str read_ascii(const char* data, Py_ssize_t size)
cdef str read_name(const char* data, Py_ssize_t size)
