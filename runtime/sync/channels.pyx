"""Channels: streams of items between two chares.

Both ends work out the same pipe id from their two names and from how many channels each has opened to the other,
so nothing has to be set up, and neither end waits for the other.
"""

cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.collection cimport Collection, Directory
from charmlike.runtime.chares.delivery cimport locate
from charmlike.runtime.chares.element cimport Element, element_of, traveller
from charmlike.runtime.chares.proxy cimport ONE, Proxy, element_proxy
from charmlike.runtime.codec.reader cimport read_word
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.mailbox cimport Handler
from charmlike.runtime.scheduler.message cimport CHANNEL_ITEM, Message, Post
from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.sync.waiters cimport notify, with_waiter, without_waiter
from charmlike.runtime.table cimport IdTable

from collections import deque

from charmlike.runtime.errors import CharmlikeError

cdef object EMPTY = object()


@cython.final
cdef class Pipe:
    """The items that have come to one end."""

    cdef object first  # most of the time there is at most one
    cdef object rest
    cdef object waiters

    def __cinit__(self):
        self.first = EMPTY

    cdef int put(self, object item) except -1:
        if self.first is EMPTY:
            self.first = item
            return 0
        if self.rest is None:
            self.rest = deque()
        self.rest.append(item)
        return 0

    cdef object take(self):
        item = self.first
        self.first = self.rest.popleft() if self.rest else EMPTY
        return item

    cdef list items(self):
        return [] if self.first is EMPTY else [self.first, *(self.rest or ())]


@cython.final
cdef class Pipes:
    """A chare's pipes, and how many it has opened to each other chare."""

    cdef IdTable table
    cdef dict opened

    def __cinit__(self, dict opened, contents):
        self.table = IdTable()
        self.opened = opened
        for id, items in contents:
            for item in items:
                self.pipe(id).put(item)

    def __reduce__(self):
        return install_pipes, (self.opened, [(id, (<Pipe>pipe).items()) for id, pipe in self.table.items()])

    cdef Pipe pipe(self, uint64_t id):
        pipe = self.table.get(id)
        if pipe is None:
            pipe = Pipe.__new__(Pipe)
            self.table.put(id, pipe)
        return <Pipe>pipe


cdef inline Pipes pipes_of(Element element):
    if element.pipes is None:
        element.pipes = Pipes({}, ())
    return <Pipes>element.pipes


cdef inline uint64_t mix(uint64_t total, uint64_t word) noexcept:
    total = (total ^ word) * 0x9E3779B97F4A7C15ULL
    total = (total ^ total >> 32) * 0xD6E8FEB86659FD93ULL
    return total ^ total >> 29


cdef uint64_t name_of(object proxy, str role) except? 0:
    if type(proxy) is not Proxy or (<Proxy>proxy).reach != ONE:
        raise CharmlikeError(f"a channel's {role} end must be the proxy of one chare, not {proxy!r:.80}")
    return mix(mix(0, (<Proxy>proxy).collection.id), (<Proxy>proxy).slot)


@cython.no_gc_clear
cdef class Channel:
    """A two-way stream between `chare`, which is local, and the chare that `remote` stands for."""

    cdef readonly Proxy remote
    cdef Element element
    cdef Pipes pipes
    cdef Pipe pipe
    cdef uint64_t id
    cdef dict __dict__
    cdef object __weakref__

    def __init__(self, chare, remote, local=None):
        cdef Element element = element_of(chare)
        cdef uint64_t theirs = name_of(remote, "remote")
        cdef uint64_t ours = name_of(local or element_proxy(element.collection, element.slot), "local")
        cdef uint64_t pair = mix(mix(0, min(ours, theirs)), max(ours, theirs))
        cdef dict opened = pipes_of(element).opened
        opened[pair] = opened.get(pair, 0) + 1
        self.attach(element, remote, mix(pair, opened[pair]))

    cdef int attach(self, Element element, Proxy remote, uint64_t id) except -1:
        self.element, self.remote, self.id = element, remote, id
        self.pipes = pipes_of(element)
        self.pipe = self.pipes.pipe(id)
        return 0

    def __dealloc__(self):
        if self.pipes is not None and self.pipes.table is not None:
            self.pipes.table.remove(self.id)

    def send(self, *values):
        """Send one item: the value, or a tuple unless there is exactly one. It never waits."""
        cdef Collection collection = self.remote.collection
        cdef Post post = collection.scheduler.post
        cdef Writer writer = post.compose(CHANNEL_ITEM, collection.id, self.remote.slot)
        writer.write_word(self.id)
        writer.write_value(values[0] if len(values) == 1 else values)
        if post.gate is not None:
            post.gate()
        if collection.directory.traffic is not None:
            collection.directory.count_traffic(collection, self.remote.slot, writer)
        post.send(writer, collection.route(self.remote.slot))

    def recv(self):
        """The next item, in sending order."""
        cdef Pipe pipe = self.pipe
        cdef Scheduler scheduler = self.element.collection.scheduler
        while pipe.first is EMPTY:
            pipe.waiters = with_waiter(pipe.waiters, scheduler.waiter())
            scheduler.suspend(self)
        return pipe.take()

    def ready(self):
        """Whether an item is waiting."""
        return self.pipe.first is not EMPTY

    def _watch(self, function):
        """Call `function` when the next item comes."""
        self.pipe.waiters = with_waiter(self.pipe.waiters, function)

    def _unwatch(self, function):
        self.pipe.waiters = without_waiter(self.pipe.waiters, function)

    def __repr__(self):
        return f"an item on its channel from {self.remote}"

    def __reduce__(self):
        if self.element is not traveller():
            raise CharmlikeError("a channel belongs to the chare that opened it, and cannot be sent to another")
        return reopen, (type(self), self.remote, self.id), vars(self)


def install_pipes(dict opened, contents):
    traveller().pipes = Pipes(opened, contents)


def reopen(cls, Proxy remote, uint64_t id):
    cdef Channel channel = Channel.__new__(cls)
    channel.attach(traveller(), remote, id)
    return channel


cdef class ChannelHandler(Handler):
    cdef Directory directory

    def __cinit__(self, Directory directory):
        self.directory = directory
        directory.scheduler.mailbox.register(CHANNEL_ITEM, self)

    cdef int handle(self, Message message) except -1:
        cdef Element element = locate(self.directory, message)
        if element is None:
            return 0
        cdef Pipe pipe = pipes_of(element).pipe(read_word(message))
        pipe.put(message.read_value())
        waiters, pipe.waiters = pipe.waiters, None
        return notify(self.directory.scheduler, waiters, None)
