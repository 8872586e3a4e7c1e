# What a thread that never takes the GIL needs from the system.

from libc.stdint cimport int64_t, uint32_t, uint64_t
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec


cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned long pthread_t
    ctypedef struct pthread_mutex_t:
        pass
    int pthread_create(pthread_t* thread, void* attributes, void* (*run)(void*) noexcept nogil, void* argument)
    int pthread_join(pthread_t thread, void** result)
    int pthread_mutex_init(pthread_mutex_t* mutex, void* attributes)
    int pthread_mutex_lock(pthread_mutex_t* mutex)
    int pthread_mutex_trylock(pthread_mutex_t* mutex)
    int pthread_mutex_unlock(pthread_mutex_t* mutex)

cdef extern from "<poll.h>" nogil:
    struct pollfd:
        int fd
        short events
        short revents
    enum:
        POLLIN
    int ppoll(pollfd* descriptors, unsigned long count, timespec* limit, void* signals)

cdef extern from "<sys/epoll.h>" nogil:
    struct epoll_event:
        uint32_t events
    enum:
        EPOLLIN, EPOLLONESHOT, EPOLL_CTL_MOD
    int epoll_ctl(int set, int operation, int fd, epoll_event* event)
    int epoll_wait(int set, epoll_event* events, int count, int milliseconds)

cdef extern from "<sys/eventfd.h>" nogil:
    int eventfd_read(int fd, uint64_t* value)
    int eventfd_write(int fd, uint64_t value)

cdef enum:
    MICROSECOND = 1000
    MILLISECOND = 1000 * MICROSECOND
    SECOND = 1000 * MILLISECOND


cdef inline int64_t nanoseconds() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * SECOND + now.tv_nsec
