from libc.stdint cimport int64_t

from charmlike.lb.tournament cimport Tournament


cdef class Rooms:
    cdef Tournament seats
    cdef const int64_t[::1] seated, seat, host_start, host_stop
    cdef bint several_hosts

    cdef inline void set(self, Py_ssize_t pe, double room) noexcept:
        self.seats.set(self.seat[pe], room)

    cdef inline Py_ssize_t best(self) noexcept:
        return self.seated[self.seats.best()]

    cdef inline Py_ssize_t best_near(self, Py_ssize_t pe) noexcept:
        return self.seated[self.seats.best_in(self.host_start[pe], self.host_stop[pe])]

    cdef inline Py_ssize_t count_near(self, Py_ssize_t pe) noexcept:
        return self.host_stop[pe] - self.host_start[pe]

    cdef inline bint near(self, Py_ssize_t pe, Py_ssize_t other) noexcept:
        return self.host_start[pe] == self.host_start[other]
