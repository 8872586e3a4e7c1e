"""The wire on MPI.

Batches are received from any source, and a large buffer straight into its block. A synchronous send is the receipt.
One build serves every MPI: handles, which are ints in some and pointers in others, are passed as words, and nothing
looks inside a status.
"""

cimport cython
from libc.stdint cimport uint64_t, uintptr_t
from libc.stdlib cimport calloc, free, malloc

from charmlike.runtime.platform.cpu cimport fetch_add
from charmlike.runtime.transport.heap cimport Block, Heap
from charmlike.runtime.transport.wire cimport HEADROOM, LARGEST_BATCH, Frame, Wire, c_function

from mpi4py import MPI

from charmlike.runtime.errors import CharmlikeError

ctypedef uintptr_t Handle
ctypedef int (*Start)(void* data, int count, Handle kind, int pe, int tag, Handle group, Handle* request) noexcept nogil

cdef struct Status:
    uint64_t opaque[16]

cdef Start isend = <Start>c_function(MPI, "MPI_Isend")
cdef Start issend = <Start>c_function(MPI, "MPI_Issend")
cdef Start irecv = <Start>c_function(MPI, "MPI_Irecv")
ctypedef int (*Test)(Handle* request, int* done, Status* status) noexcept nogil
cdef Test test = <Test>c_function(MPI, "MPI_Test")
ctypedef int (*Cancel)(Handle* request) noexcept nogil
cdef Cancel cancel = <Cancel>c_function(MPI, "MPI_Cancel")
ctypedef int (*Probe)(int pe, int tag, Handle group, int* found, Status* status) noexcept nogil
cdef Probe iprobe = <Probe>c_function(MPI, "MPI_Iprobe")
ctypedef int (*Count)(Status* status, Handle kind, int* count) noexcept nogil
cdef Count get_count = <Count>c_function(MPI, "MPI_Get_count")

cdef Handle BYTE = MPI.BYTE.handle
cdef int ANY_SOURCE = MPI.ANY_SOURCE, ANY_TAG = MPI.ANY_TAG

cdef enum:
    BATCH_TAG
    BULK_TAG
    UNUSED_TAG

cdef enum:
    PIECE = 16 << 20


cdef struct Flight:
    Flight* next
    Handle request
    int pe
    Block* block
    uint64_t confirms


@cython.final
cdef class MpiWire(Wire):
    """Every rank of `world` makes one at the same time. A PE's number is its rank."""

    cdef object communicator
    cdef Handle group
    cdef uint64_t signature  # all that a request for a receipt holds
    cdef Flight* flights
    cdef Flight** flights_end
    cdef uint64_t* held_up_in  # by PE: the last round of `collect` in which a frame had not left
    cdef uint64_t round
    cdef int error

    cdef char* buffer
    cdef Handle request
    cdef bint posted
    cdef bint discarding
    cdef int receive_error
    cdef Frame expected
    cdef object barrier

    def __init__(self, Heap heap, world):
        if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
            raise CharmlikeError(
                "a job on several hosts needs MPI_THREAD_MULTIPLE, and MPI was started without it. "
                "Leave mpi4py's thread level at its default, or use ++transport zmq"
            )
        Wire.__init__(self, heap, world.rank, world.size)
        self.piece = PIECE
        self.signature = self.pe
        self.flights_end = &self.flights
        self.buffer = <char*>malloc(PIECE)  # only discarding touches more than a batch
        self.held_up_in = <uint64_t*>calloc(self.pes, sizeof(uint64_t))
        if self.buffer == NULL or self.held_up_in == NULL:
            raise MemoryError
        self.communicator = world.Dup()
        self.communicator.Set_errhandler(MPI.ERRORS_RETURN)
        self.group = self.communicator.handle

    def __dealloc__(self):
        free(self.held_up_in)
        if not self.posted:
            free(self.buffer)

    cdef size_t cost(self, size_t size) noexcept nogil:
        return min(size, <size_t>LARGEST_BATCH)  # MPI leaves a longer one with its sender until it is asked for

    cdef void put(self, int pe, Block* block, char* data, size_t size, bint bulk, bint receipt) noexcept nogil:
        cdef Flight* flight = <Flight*>malloc(sizeof(Flight))
        if flight == NULL:
            self.lose(pe)
            return
        flight[0] = Flight(NULL, 0, pe, block, self.accounts[pe].sent if receipt else 0)
        if not bulk:
            data = data - HEADROOM if block != NULL else <char*>&self.signature
            size += HEADROOM
            (<uint64_t*>data)[0] = self.pe
        cdef Start start = issend if receipt else isend
        if self.failed(start(data, size, BYTE, pe, BULK_TAG if bulk else BATCH_TAG, self.group, &flight.request), pe):
            free(flight)
            return
        if block != NULL:
            fetch_add(&block.holders, 1)
        self.flights_end[0] = flight
        self.flights_end = &flight.next
        fetch_add(&self.unfinished, 1)

    cdef bint failed(self, int error, int pe) noexcept nogil:
        if error:
            self.error = error
            self.lose(pe)
        return error != 0

    cdef void collect(self) noexcept nogil:
        cdef Flight** link = &self.flights
        cdef Flight* flight
        cdef Status status
        cdef int done
        self.round += 1
        while link[0] != NULL:
            flight, done = link[0], False
            if self.held_up_in[flight.pe] != self.round:
                if self.failed(test(&flight.request, &done, &status), flight.pe):
                    done = True
            if not done:
                self.held_up_in[flight.pe] = self.round
                link = &flight.next
                continue
            if flight.confirms:
                self.accounts[flight.pe].confirmed = flight.confirms
            if flight.block != NULL:
                self.heap.release_without_gil(flight.block)
            link[0] = flight.next
            free(flight)
            fetch_add(&self.unfinished, -1)
            self.note_movement()
        self.flights_end = link

    cdef void attend(self) noexcept nogil:
        # MPI may call a send complete that still lies in its own buffers, and it works only while it is being called.
        cdef Status status
        cdef int found
        iprobe(ANY_SOURCE, UNUSED_TAG, self.group, &found, &status)
        self.failed(self.receive_error, self.pe)

    cdef bint take(self, Frame* frame) noexcept nogil:
        cdef Status status
        cdef int size, done = False
        if not self.posted and not self.receive_error:
            self.receive_error = self.post()
            self.posted = not self.receive_error
        if not self.receive_error:
            self.receive_error = test(&self.request, &done, &status)
        if self.receive_error or not done:
            return False
        self.posted = False
        if self.discarding:
            self.note_movement()
            return False
        if self.expecting:
            self.expecting = False
            frame[0] = self.expected
        else:
            get_count(&status, BYTE, &size)
            frame[0] = Frame((<uint64_t*>self.buffer)[0], self.buffer + HEADROOM, size - HEADROOM)
        return True

    cdef int post(self) noexcept nogil:
        cdef Frame* piece = &self.expected
        if self.discarding:
            return irecv(self.buffer, PIECE, BYTE, ANY_SOURCE, ANY_TAG, self.group, &self.request)
        if self.expecting:
            return irecv(piece.data, piece.size, BYTE, piece.source, BULK_TAG, self.group, &self.request)
        return irecv(self.buffer, HEADROOM + LARGEST_BATCH, BYTE, ANY_SOURCE, BATCH_TAG, self.group, &self.request)

    cdef void expect(self, int source, char* target, size_t size) noexcept nogil:
        self.expected = Frame(source, target, min(size, <size_t>PIECE))
        self.expecting = True

    cdef void stop_receiving(self) noexcept nogil:
        self.discarding = True
        if self.posted and not self.receive_error:
            cancel(&self.request)

    def cause(self, pe):
        return MPI.Get_error_string(self.error) if self.error else "out of memory"

    def may_close(self, settled, late):
        # MPI must not be finalized with a message on its way, so each PE receives until all have had their receipts.
        if self.barrier is None and settled:
            self.barrier = self.communicator.Ibarrier()
        return self.barrier is not None and self.barrier.Test()

    def close(self):
        cdef Status status
        cdef int done = False
        self.stop_receiving()
        if self.barrier == MPI.REQUEST_NULL:
            while self.posted and not done and not test(&self.request, &done, &status):
                pass
            self.posted = False
            self.communicator.Free()
