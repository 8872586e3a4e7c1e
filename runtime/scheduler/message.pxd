cimport cython
from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from charmlike.runtime.codec.codec cimport Codec
from charmlike.runtime.codec.reader cimport Reader
from charmlike.runtime.codec.writer cimport Encodable, Writer
from charmlike.runtime.profile.recorder cimport Recorder
from charmlike.runtime.transport.base cimport Transport, reserve


cdef enum Kind:
    CALL
    BROADCAST
    CHANNEL_ITEM
    CREATE_CHARE
    CREATE_COLLECTION
    INSERT
    ARRIVAL
    VALUE
    SUBSCRIBE
    POOL
    CONTRIBUTION
    PARTIAL  # from here on, a full backlog does not stop them
    NOTICE
    # The rest are the runtime's quiet housekeeping. They are not activity, and may overtake the others.
    QUIET_NOTICE
    RETURN_LOANS
    KINDS

cdef enum:
    RESERVED_IDS = 16  # for the groups that every PE makes for itself at the start

cdef enum Flag:
    HAS_LOANS = 1
    HAS_PRIORITY = 2  # the word after the header
    HAS_REPLY = 4     # the next word
    MUTABLE = 8
    # The meaning of these depends on the kind.
    FLAG_A = 16
    FLAG_B = 32
    FLAG_C = 64
    FLAG_D = 128


cdef struct Header:
    uint8_t kind
    uint8_t flags
    uint16_t count  # of values
    uint32_t method
    uint64_t target
    uint64_t slot


cdef class Loan(Encodable):
    cdef readonly uint64_t id
    cdef size_t lent

    cdef int lend(self, size_t copies) except -1


cdef class Ledger:
    cdef Loan claim(self, uint64_t id, int lender)
    cdef int settle(self) except -1


@cython.final
cdef class Message(Reader):
    cdef Header* header
    cdef char* payload
    cdef char* payload_end
    cdef int64_t priority
    cdef uint64_t reply

    cdef int open(self, Ledger ledger) except -1
    cpdef Message keep(self)

    cdef inline void close(self) noexcept:
        if self.block_count or self.body != NULL:
            self.release()
        self.loans = None


@cython.final
cdef class Post:
    cdef readonly Transport transport
    cdef readonly Codec codec
    cdef Recorder recorder
    cdef readonly int pe
    cdef readonly int pes
    cdef readonly uint64_t sent  # not counting quiet messages
    cdef public uint64_t serial
    cdef readonly unsigned long turn_holder  # a thread, or 0
    cdef int turns
    cdef public object gate  # holds other threads back in a cut; called again just before a route is looked up

    cdef inline Writer compose(self, uint8_t kind, uint64_t target, uint64_t slot):
        if self.gate is not None:
            self.gate()
        cdef Writer writer = self.codec.writer()
        (<Header*>reserve(writer, sizeof(Header)))[0] = Header(kind, 0, 0, 0, target, slot)
        return writer

    cdef int send(self, Writer writer, int pe) except -1
    cdef int send_to_each(self, Writer writer, pes) except -1
    cdef int begin_turn(self) except -1
    cdef void end_turn(self) noexcept
    cdef int seal(self, Writer writer, size_t receivers) except -1
    cdef int transmit(self, Writer writer, int pe) except -1
    cdef Writer copy_of(self, Message message)
    cpdef uint64_t new_id(self) noexcept


cdef inline Header* header_of(Writer writer) noexcept:
    """Writing may move it."""
    return <Header*>writer.start
