# The part of libzmq's stable C interface that the wire calls. pyzmq's wheel has no header to take it from.

from libc.stdint cimport uint64_t


cdef enum:
    DONTWAIT = 1
    SNDMORE = 2
    CONNECT_ROUTING_ID = 61


cdef struct Part:  # zmq_msg_t
    uint64_t opaque[8]


cdef struct Library:
    int connect(void* socket, const char* endpoint) noexcept nogil
    int disconnect(void* socket, const char* endpoint) noexcept nogil
    int setsockopt(void* socket, int option, const void* value, size_t size) noexcept nogil
    int send(void* socket, const void* data, size_t size, int flags) noexcept nogil
    int msg_init(Part* part) noexcept nogil
    int msg_init_size(Part* part, size_t size) noexcept nogil
    int msg_send(Part* part, void* socket, int flags) noexcept nogil
    int msg_recv(Part* part, void* socket, int flags) noexcept nogil
    int msg_more(Part* part) noexcept nogil
    int msg_close(Part* part) noexcept nogil
    char* msg_data(Part* part) noexcept nogil
