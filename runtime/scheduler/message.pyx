"""The form of a message, and the sending of one.

A message is a header, an optional priority and reply id, what its kind puts next, and the ids of its loans.
"""

cimport cython
from cpython.pythread cimport PyThread_get_thread_ident
from libc.string cimport memcpy

from charmlike.runtime.codec.reader cimport read_word
from charmlike.runtime.codec.tags cimport LOAN
from charmlike.runtime.transport.base cimport PE_BITS
from charmlike.runtime.transport.heap cimport Heap, contents

from time import sleep


cdef class Loan(Encodable):
    """An object that must outlive the copies sent to other PEs, and so counts them."""

    cdef int encode(self, Writer writer) except -1:
        writer.write_count(LOAN, len(writer.loans))
        writer.loans.append(self)
        return 0

    cdef int lend(self, size_t copies) except -1:
        """Give it an id, if it has none, and keep it until that many more copies are returned."""
        raise NotImplementedError


cdef class Ledger:
    cdef Loan claim(self, uint64_t id, int lender):
        """This PE's object for a copy that has just arrived."""
        raise NotImplementedError

    cdef int settle(self) except -1:
        """Return the copies that are no longer in use."""
        raise NotImplementedError


@cython.final
cdef class Message(Reader):
    cdef int open(self, Ledger ledger) except -1:
        self.header = <Header*>self.start
        self.cursor = self.start + sizeof(Header)
        self.payload_end = self.end
        self.may_keep = True
        self.priority = read_word(self) if self.header.flags & HAS_PRIORITY else 0
        self.reply = read_word(self) if self.header.flags & HAS_REPLY else 0
        self.payload = self.cursor
        cdef uint32_t count
        if self.header.flags & HAS_LOANS:
            memcpy(&count, self.end - 4, 4)
            self.cursor = self.payload_end = self.end - 4 - 8 * <size_t>count
            self.loans = [ledger.claim(read_word(self), self.source) for _ in range(count)]
            self.cursor = self.payload
        return 0

    cpdef Message keep(self):
        """The message in a form that lasts, read as far as this one, which is left empty."""
        cdef Message kept = Message.__new__(Message, self.heap)
        self.move_to(kept)
        cdef Py_ssize_t moved = kept.start - self.start
        kept.header = <Header*>kept.start
        kept.cursor = self.cursor + moved
        kept.payload = self.payload + moved
        kept.payload_end = self.payload_end + moved
        kept.priority = self.priority
        kept.reply = self.reply
        kept.loans = self.loans
        kept.decoders = self.decoders
        kept.may_keep = True
        return kept


@cython.final
cdef class Post:
    def __cinit__(self, Transport transport, Recorder recorder):
        self.transport = transport
        self.codec = Codec(transport.heap)
        self.recorder = recorder
        self.pe = transport.pe
        self.pes = transport.pes
        self.serial = RESERVED_IDS

    cdef int send(self, Writer writer, int pe) except -1:
        """Send what `compose` began, and take the writer back."""
        if header_of(writer).kind >= PARTIAL:
            return self.send_to_each(writer, (pe,))
        self.seal(writer, 1)
        self.transmit(writer, pe)
        return self.codec.recycle(writer)

    cdef int send_to_each(self, Writer writer, pes) except -1:
        """If the backlog is full, a program's message goes to none of them, and the runtime's own goes to all."""
        cdef Heap heap = self.transport.heap
        if len(pes):
            if header_of(writer).kind < PARTIAL:
                heap.check_room()
            self.seal(writer, len(pes))
            heap.overdraws = True
            try:
                for pe in pes:
                    self.transmit(writer, pe)
            finally:
                heap.overdraws = False
        return self.codec.recycle(writer)

    cdef int begin_turn(self) except -1:
        """Keep other threads out of the reductions, in which NumPy and users' reducers let go of the GIL."""
        cdef unsigned long me = PyThread_get_thread_ident()
        while self.turn_holder != me:
            if self.gate is not None:
                self.gate()
            if self.turn_holder:
                sleep(0)
            else:
                self.turn_holder = me
        self.turns += 1
        return 0

    cdef void end_turn(self) noexcept:
        self.turns -= 1
        if not self.turns:
            self.turn_holder = 0

    cdef int seal(self, Writer writer, size_t receivers) except -1:
        cdef uint32_t count = len(writer.loans)
        if count:
            for loan in writer.loans:
                (<Loan>loan).lend(receivers)
                writer.write_word((<Loan>loan).id)
            memcpy(reserve(writer, 4), &count, 4)
            header_of(writer).flags |= HAS_LOANS
        if writer.block_count or writer.body != NULL:
            writer.seal(receivers)
        return 0

    cdef int transmit(self, Writer writer, int pe) except -1:
        cdef bint counted = header_of(writer).kind < QUIET_NOTICE
        self.transport.send(writer, pe)
        if counted:
            self.sent += 1
            self.recorder.sent(pe, writer.cursor - writer.start + writer.attached_bytes)
        return 0

    cdef Writer copy_of(self, Message message):
        """The same message, to be sent on from here."""
        cdef Writer writer = self.codec.writer()
        cdef size_t number, size = message.payload_end - message.start
        memcpy(reserve(writer, size), message.start, size)
        header_of(writer).flags &= ~HAS_LOANS
        for number in range(message.block_count):
            size = message.block(number).size
            memcpy(contents(writer.attach(size)), contents(message.block(number)), size)
        if message.loans is not None:
            writer.loans.extend(message.loans)
        return writer

    cpdef uint64_t new_id(self) noexcept:
        """A number that is unique in the job, grows with each call, and names this PE in its low bits."""
        self.serial += 1
        return self.serial << PE_BITS | self.pe
