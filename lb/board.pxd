from libc.stdint cimport int64_t, uint8_t


cdef class Board:
    cdef const double[::1] work
    cdef const int64_t[::1] home
    cdef const uint8_t[::1] movable
    cdef const double[::1] speeds
    cdef int64_t[::1] where
    cdef double[::1] load
    cdef double[::1] fixed
    cdef Py_ssize_t chares, pes
    cdef double mean_work
    cdef readonly object loads, placement
    cdef readonly double floor

    cdef double find_floor(self, Py_ssize_t count, double total, double lightest, double heaviest) noexcept
    cpdef double peak(self) noexcept

    cdef inline bint may_move(self, Py_ssize_t chare) noexcept:
        return self.movable[chare] and self.work[chare] > 0

    cdef inline double time(self, Py_ssize_t pe) noexcept:
        return self.load[pe] / self.speeds[pe]

    cdef inline double room(self, Py_ssize_t pe, double limit) noexcept:
        return limit * self.speeds[pe] - self.load[pe]

    cdef inline void move(self, Py_ssize_t chare, Py_ssize_t pe) noexcept:
        self.load[self.where[chare]] -= self.work[chare]
        self.load[pe] += self.work[chare]
        self.where[chare] = pe
