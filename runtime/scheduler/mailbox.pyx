"""Which message comes next, and who handles it.

Usually that is the transport's next, read where it lies. Messages are copied aside only to honour a priority, or for
a target that has not been created yet.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from charmlike.runtime.scheduler.message cimport KINDS, QUIET_NOTICE

from collections import deque
from heapq import heappop, heappush

cdef enum:
    LONGEST_DRAIN = 1_000_000  # so that many senders cannot keep one receiver draining for ever


cdef class Handler:
    cdef int handle(self, Message message) except -1:
        """Act on a message. Users' methods are not run here, but queued as tasks."""
        raise NotImplementedError


@cython.final
cdef class Mailbox:
    def __cinit__(self, Post post, ReadyQueue ready):
        self.ready = ready
        self.post = post
        self.transport = post.transport
        self.recorder = post.recorder
        self.handlers = [None] * KINDS
        self.incoming = self.new_message()
        self.parked = deque()
        self.ranked = []
        self.stalled = {}

    cdef Message new_message(self):
        cdef Message message = Message(self.transport.heap)
        message.decoders = self.post.codec.decoders
        return message

    cdef int register(self, int kind, Handler handler) except -1:
        self.handlers[kind] = handler
        return 0

    cdef int deliver_one(self) except -1:
        """Take a step towards handling a message, or return 0 if there is none."""
        if self.transport.alerted():
            self.drain()
            return 1
        if self.sorting:
            return self.deliver_sorted()
        if self.express is not None:
            return self.deliver_express()
        cdef Message message = self.incoming
        if not self.transport.receive(message):
            return 0
        message.open(self.ledger)
        if message.priority:
            self.park(message)
        else:
            self.dispatch(message)
        return 1

    cdef int deliver_express(self) except -1:
        self.handled += 1
        self.recorder.received()
        self.ready.append(self.express)
        self.express = None
        return 1

    cdef int deliver_sorted(self) except -1:
        cdef Message message = self.incoming
        if self.ranked and self.ranked[0][0] < 0:
            message = heappop(self.ranked)[2]
        elif self.express is not None:
            return self.deliver_express()
        elif self.parked:
            message = self.parked.popleft()
        elif not (self.ranked or self.stalled):
            self.sorting = False
            return 1
        elif self.transport.receive(message):
            message.open(self.ledger)
            if message.priority:
                self.park(message)
                return 1
        elif self.ranked:
            message = heappop(self.ranked)[2]
        else:
            return 0
        if self.stalled and message.header.kind < QUIET_NOTICE and message.source in self.stalled:
            self.stalled[message.source].append(message.keep())
            message.close()
        else:
            self.dispatch(message)
        return 1

    cdef int dispatch(self, Message message) except -1:
        if message.header.kind < QUIET_NOTICE:
            self.handled += 1
            self.recorder.received()
        try:
            (<Handler>self.handlers[message.header.kind]).handle(message)
        finally:
            message.close()
        return 0

    cdef int park(self, Message message) except -1:
        self.sorting = True
        if message.priority:
            self.serial += 1
            heappush(self.ranked, (message.priority, self.serial, message.keep()))
        else:
            self.parked.append(message.keep())
        message.close()
        return 0

    cpdef int drain(self) except -1:
        """Take in everything that has arrived. Quiet messages go ahead of the rest."""
        cdef Message message = self.new_message()
        quiet = []
        for _ in range(LONGEST_DRAIN):
            if not self.transport.receive(message):
                break
            message.open(self.ledger)
            if message.header.kind < QUIET_NOTICE:
                self.park(message)
            else:
                quiet.append(message.keep())
                message.close()
        for message in quiet:
            self.dispatch(message)
        return 0

    cdef int stall(self, Message message) except -1:
        """Put off a message that has overtaken its target's creation, and, to keep their order, its sender's next."""
        if message.priority < 0:
            # The creation may be among the messages that it jumped, so it goes back to its place behind them.
            message.priority = 0
            self.replay([message.keep()])
            self.parked.rotate(-1)
            return 0
        self.stalled[message.source] = [message.keep()]
        self.sorting = True
        return 0

    cdef int unstall(self) except -1:
        cdef list messages
        if self.stalled:
            stalled, self.stalled = self.stalled, {}
            for messages in stalled.values():
                self.parked.extendleft(reversed(messages[1:]))
                self.replay(messages[:1])
        return 0

    cpdef int replay(self, messages) except -1:
        """Handle kept messages once more, ahead of the others."""
        cdef Message message
        for message in reversed(messages):
            message.cursor = message.payload
            self.parked.appendleft(message)
            self.post.sent += 1
            self.recorder.sent(self.post.pe, 0)
        self.sorting = True
        return 0

    cdef Message find(self, int kind, uint64_t target):
        """Wait for a message that is known to be on its way. It keeps its place in the queue."""
        cdef Message message
        while True:
            for messages in (self.parked, *self.stalled.values()):
                for message in messages:
                    if message.header.kind == kind and message.header.target == target:
                        return message
            self.wait()

    cpdef int wait(self) except -1:
        """Block for a moment at most, until there is something to drain, and drain it."""
        cdef uint64_t interrupted = self.recorder.page.running
        self.recorder.idle()
        self.transport.sleep(0.1)
        self.recorder.resume(interrupted)
        self.drain()
        return PyErr_CheckSignals()
