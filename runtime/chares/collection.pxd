cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t

from charmlike.runtime.chares.classes cimport ChareClass, Classes, Method
from charmlike.runtime.codec.reader cimport Reader
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.message cimport Post
from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.sync.futures cimport Futures
from charmlike.runtime.table cimport IdTable


cpdef enum Form:
    GROUP
    DENSE    # an array made with all its elements
    SPARSE   # an array filled by insertion
    SINGLES  # the single chares of one class that one PE created

cdef enum:
    MOST_DIMENSIONS = 6

cdef extern from *:
    # In an id. It keeps single chares from being taken for a group or array that has come and gone.
    const uint64_t SINGLES_BIT "(1ULL << 63)"


cdef packed struct Descriptor:
    uint64_t id
    uint64_t class_key
    uint64_t map_id
    uint8_t form
    uint8_t ndims
    int64_t extents[MOST_DIMENSIONS]  # only those in use are sent


cdef class Collection


cdef class Express:
    cdef bint offer(self, object element, Method method, PyObject** args, Py_ssize_t count, uint64_t reply) except -1


@cython.final
cdef class Directory:
    cdef readonly Scheduler scheduler
    cdef readonly Futures futures
    cdef readonly Classes classes
    cdef readonly IdTable collections
    cdef readonly dict newest  # by creating PE, the last of its collections to be created here
    cdef uint64_t restored  # every id up to this one is from before a restart
    cdef PyObject* last_found  # an element, borrowed: messages for one tend to come in runs
    cdef uint64_t last_id, last_slot
    cdef Post post
    cdef Express express
    cdef public object creator
    cdef public object sections
    cdef public object teams
    cdef public object migration
    cdef public object barrier
    cdef public dict traffic  # bytes from chare to chare, if the balancer wants them

    cdef Collection read(self, Reader reader)
    cdef Collection add(self, Descriptor* descriptor)
    cdef int count_traffic(self, Collection collection, uint64_t slot, Writer writer) except -1
    cdef bint awaits_creation(self, uint64_t id) except -1
    cpdef bint is_gone(self, uint64_t id) except -1


@cython.final
cdef class Collection:
    cdef readonly Directory directory
    cdef Scheduler scheduler
    cdef Descriptor descriptor
    cdef readonly uint64_t id
    cdef readonly Form form
    cdef readonly int ndims
    cdef readonly uint64_t size
    cdef public ChareClass chare_class
    cdef bint searched
    cdef public object proxy

    cdef public bint created
    cdef public bint destroyed
    cdef public bint sealed
    cdef public uint64_t newest  # of the single chares created on this PE

    cdef readonly IdTable elements
    cdef list members
    cdef readonly IdTable routes
    cdef readonly dict away
    cdef readonly dict early
    cdef readonly dict wide
    cdef public object seats
    cdef public object seat_pes
    cdef object constructor_call  # of a group's member

    cdef int write(self, Writer writer) except -1
    cpdef ChareClass known_class(self)
    cpdef uint64_t slot_of(self, object index) except? 0
    cdef uint64_t slot_of_coordinates(self, object index) except? 0
    cpdef bint is_wide(self, uint64_t slot) noexcept
    cpdef object index_of(self, uint64_t slot)
    cpdef int route(self, uint64_t slot) except -1
    cdef int ask_map(self, uint64_t slot) except -1
    cpdef object block(self, int pe)
    cpdef object reached_pes(self)
    cpdef bint awaits(self, uint64_t slot) except -1
    cpdef list local_members(self)
    cpdef int admit(self, uint64_t slot, object element) except -1
    cpdef int dismiss(self, uint64_t slot) except -1
    cpdef str name_of(self, uint64_t slot)


cdef Directory active_directory(str complaint)
