"""The PE with the most room for more work: of all, or near a PE, which means on its host."""

cimport cython

from charmlike.lb.tournament cimport Tournament


@cython.final
cdef class Rooms:
    """Each PE has a seat in a tournament, in order of host, so that a host is the range host_start:host_stop."""

    def __cinit__(self, hosts):
        seated = hosts.argsort(kind="stable")
        self.seats = Tournament(len(hosts))
        self.seated, self.seat = seated, seated.argsort()
        self.host_start = hosts.searchsorted(hosts, "left", seated)
        self.host_stop = hosts.searchsorted(hosts, "right", seated)
        self.several_hosts = self.count_near(0) < len(hosts)
