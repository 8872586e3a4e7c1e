"""Proxies, and the sending of a call through one."""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.object cimport PyObject_GenericGetAttr, PyTypeObject
from cpython.ref cimport _Py_REFCNT
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.stdint cimport int64_t, uint8_t

from charmlike.runtime.chares.classes cimport ChareClass
from charmlike.runtime.chares.collection cimport GROUP, SINGLES, Directory
from charmlike.runtime.codec cimport tags
from charmlike.runtime.codec.reader cimport Decoder, Reader, read, read_word
from charmlike.runtime.scheduler.message cimport BROADCAST, CALL, HAS_PRIORITY, HAS_REPLY, MUTABLE, Post, header_of
from charmlike.runtime.sync.futures cimport Future, Gathering

import sys
from operator import index as as_integer

from charmlike.runtime.errors import ArgumentError, BacklogError, CharmlikeError


cdef extern from "Python.h":
    ctypedef struct CallableType "PyTypeObject":
        Py_ssize_t tp_vectorcall_offset
        unsigned long tp_flags
    unsigned long Py_TPFLAGS_HAVE_VECTORCALL
    Py_ssize_t PyVectorcall_NARGS(size_t count)
    object PyVectorcall_Call(object function, object args, object keywords)

cdef enum:
    MOST_ARGUMENTS = 65_000

cdef Directory active = None
cdef RemoteMethod last_remote = RemoteMethod.__new__(RemoteMethod)  # used again if nothing else refers to it
cdef frozenset OWN_NAMES = frozenset({"ckInsert", "ckDoneInserting", "ckLocalBranch", "issec", "section"})


@cython.final
@cython.no_gc
cdef class Proxy(Encodable):
    """Stands for one chare, a whole collection or a section. Calling a method on it sends a message."""

    def __init__(self):
        raise TypeError("proxies come from Chare(), Group() and Array()")

    def __getattribute__(self, name):
        if self.collection.chare_class is not None and self.reach != PART:
            if last_remote.name is name and last_remote.proxy.collection is self.collection:
                method = last_remote.method
            else:
                method = self.collection.chare_class.methods.get(name)
            if method is not None:
                return remote_method(self, <Method>method, <str>name)
        return attribute(self, name)

    def __getitem__(self, index):
        cdef Collection collection = self.collection
        if type(index) is not int and has_slice(index):
            return collection.directory.sections.slice(self, index)
        if self.reach == PART:
            return element_proxy(collection, self.section.slot_of(index))
        if collection.form == SINGLES:
            collection.slot_of(index)
            return self
        return element_proxy(collection, collection.slot_of(index))

    def __iter__(self):
        raise TypeError(f"{self!r} cannot be iterated over; index it, or call a method on all its members at once")

    def __eq__(self, other):
        return type(other) is Proxy and identity(self) == identity(other)

    def __hash__(self):
        return hash(identity(self))

    def __repr__(self):
        if self.reach == ONE:
            return self.collection.name_of(self.slot)
        if self.reach == PART:
            return repr(self.section)
        return f"{'Group' if self.collection.form == GROUP else 'Array'}({self.collection.name})"

    def __reduce__(self):
        return reduce_encodable(self, self.collection.directory)

    def ckInsert(self, index, args=(), onPE=-1, useAtSync=False):
        """Add an element to an array that was made empty."""
        self.collection.directory.creator.insert(self.collection, index, args, onPE, useAtSync)

    def ckDoneInserting(self):
        """Make the array's reductions count every element inserted so far, by any PE."""
        self.collection.directory.creator.done_inserting(self.collection)

    def ckLocalBranch(self):
        """This PE's member of a group, or None if it has none."""
        if self.collection.form != GROUP:
            raise CharmlikeError(f"only a group has a local branch, and {self!r} is not one")
        return self.collection.directory.creator.local_member(self.collection.id)

    @property
    def issec(self):
        return self.reach == PART

    cdef int encode(self, Writer writer) except -1:
        if self.reach == PART:
            writer.write_tag(tags.SECTION)
            writer.write_word(self.section.id)
            return writer.write(self.section.packed, 0)
        writer.write_tag(tags.PROXY)
        self.collection.write(writer)
        writer.write_tag(self.reach)
        if self.reach == ONE:
            writer.write_word(self.slot)
            if self.collection.is_wide(self.slot):
                writer.write_text(" ".join(map(str, self.collection.index_of(self.slot))))
        return 0


def activate(Directory directory):
    global active
    active = directory


cdef bint has_slice(object index) except -1:
    if type(index) is tuple:
        for item in <tuple>index:
            if type(item) is slice:
                return True
    return type(index) is slice


cdef tuple identity(Proxy proxy):
    return <int>proxy.reach, proxy.section.id if proxy.reach == PART else proxy.collection.id, proxy.slot


cdef object attribute(Proxy proxy, str name):
    """The user's names come first, so that no name is taken from them."""
    if name.startswith("__") and name.endswith("__"):
        return PyObject_GenericGetAttr(proxy, name)
    cdef Collection collection
    cdef ChareClass chare_class = proxy.collection.known_class()
    if name in OWN_NAMES and (chare_class is None or name not in chare_class.methods):
        if name != "section":
            return PyObject_GenericGetAttr(proxy, name)
        if proxy.reach != PART:
            raise AttributeError(f"{proxy!r} is not a section")
        return proxy.collection.id, proxy.section.id
    cdef Method method = None if chare_class is None else chare_class.method(name)
    if proxy.reach == PART:
        for collection in proxy.section.collections:
            if collection.known_class() is not chare_class:
                method = None
                if collection.chare_class is not None:
                    collection.chare_class.method(name)
    return remote_method(proxy, method, name)


cpdef Proxy whole_proxy(Collection collection):
    cdef Proxy proxy = element_proxy(collection, 0)
    proxy.reach = WHOLE
    return proxy


cpdef Proxy section_proxy(object section):
    cdef Proxy proxy = element_proxy(section.collections[0], 0)
    proxy.reach = PART
    proxy.section = section
    return proxy


def proxy_of(Collection collection, uint64_t slot):
    return element_proxy(collection, slot)


def target_of(proxy):
    """A proxy's collection, its slot if it stands for one chare, and its section if it is one."""
    if type(proxy) is not Proxy:
        raise CharmlikeError(f"expected a proxy, and got a {type(proxy).__name__}")
    cdef Proxy checked = proxy
    return checked.collection, checked.slot if checked.reach == ONE else None, checked.section


@cython.final
@cython.no_gc
cdef class RemoteMethod(Encodable):
    """A method of a proxy. It can be sent, to serve as a callback."""

    def __init__(self):
        raise TypeError("remote methods come from proxies")

    def __call__(self, *args, **keywords):
        return PyVectorcall_Call(self, args, keywords)

    def __eq__(self, other):
        return type(other) is RemoteMethod and self.__self__ == other.__self__ and self.name == other.__name__

    def __hash__(self):
        return hash((self.proxy, self.name))

    def __repr__(self):
        return f"{self.proxy!r}.{self.name}"

    def __reduce__(self):
        return getattr, (self.proxy, self.name)

    @property
    def __self__(self):
        return self.proxy

    @property
    def __name__(self):
        return self.name

    cdef int encode(self, Writer writer) except -1:
        writer.write_tag(tags.REMOTE_METHOD)
        self.proxy.encode(writer)
        return writer.write_text(self.name)


cdef inline RemoteMethod remote_method(Proxy proxy, Method method, str name):
    global last_remote
    if _Py_REFCNT(<PyObject*>last_remote) > 1:
        last_remote = RemoteMethod.__new__(RemoteMethod)
    last_remote.vectorcall = <void*>call_remote
    if last_remote.proxy is not proxy:
        last_remote.proxy = proxy
    if last_remote.name is not name or last_remote.method is not method:
        last_remote.method = method
        last_remote.name = name
    return last_remote


cdef enum Answer:
    NO_ANSWER
    COMPLETION
    RESULT


cdef object call_remote(RemoteMethod remote, PyObject** args, size_t flagged_count, PyObject* names):
    cdef Py_ssize_t count = PyVectorcall_NARGS(flagged_count)
    cdef Answer answer = NO_ANSWER
    cdef int64_t priority = 0
    cdef list values = None
    cdef tuple keywords = ()
    cdef Py_ssize_t at
    if names != NULL:
        for at in range(len(<tuple>names)):
            name, value = <str>(<tuple>names)[at], <object>args[count + at]
            if name == "ret":
                answer = RESULT if value else answer
            elif name == "awaitable":
                answer = max(answer, COMPLETION) if value else answer
            elif name == "prio" and (remote.method is None or name not in remote.method.named):
                priority = as_priority(value)
            else:
                if values is None:
                    values = [<object>args[position] for position in range(count)]
                values.append(value)
                keywords += (name,)
    cdef Method method = remote.method
    if method is not None and (values is not None or not method.fewest <= count <= method.most):
        if method.check(count, keywords):
            keywords = ()
    if values is not None:
        args, count = PySequence_Fast_ITEMS(values), len(values)
    if remote.proxy.reach == ONE and not priority and not keywords and method is not None:
        future = call_here(remote, args, count, answer)
        if future is not False:
            return future
    cdef bint sent = False
    try:
        future = send_call(remote, args, count, keywords, answer, priority)
        sent = True
    finally:  # unlike `except`, it costs nothing when all goes well
        if not sent:
            name_the_call(sys.exception(), remote)
    return future


cdef inline object call_here(RemoteMethod remote, PyObject** args, Py_ssize_t count, Answer answer):
    """False if the call needs a message after all."""
    cdef Collection collection = remote.proxy.collection
    # A running method ensures that the scheduler is awake, whichever thread this is.
    if collection.destroyed or collection.scheduler.running is None or collection.directory.traffic is not None:
        return False
    cdef int pe = collection.route(remote.proxy.slot)
    if pe != collection.scheduler.post.pe or not collection.scheduler.mailbox.is_empty():
        return False
    element = collection.elements.get(remote.proxy.slot)
    if element is None:
        return False
    if answer == NO_ANSWER:
        return None if collection.directory.express.offer(element, remote.method, args, count, 0) else False
    cdef Future future = collection.directory.futures.create()
    future.register()
    if not collection.directory.express.offer(element, remote.method, args, count, future.id):
        return False
    future.origin = remote
    future.lend(1)
    return future


cdef int64_t as_priority(object value) except? -1:
    if type(value) is not int:
        value = 0 if value is None else as_integer(value) if hasattr(value, "__index__") else value
    cdef int overflow = 1
    cdef int64_t priority = PyLong_AsLongLongAndOverflow(value, &overflow) if type(value) is int else 0
    if overflow:
        raise ArgumentError(f"prio must be an integer that fits in 64 bits, not {value!r:.80}")
    return priority


cdef int name_the_call(object error, RemoteMethod remote) except -1:
    if isinstance(error, (ArgumentError, BacklogError)):
        sender = remote.proxy.collection.scheduler.running
        where = "" if sender is None else f"{sender.describe()} on "
        error.args = (f"{where}PE {remote.proxy.collection.scheduler.post.pe} calling {remote}: {error}",)
    return 0


cdef object send_call(
    RemoteMethod remote, PyObject** args, Py_ssize_t count, tuple keywords, Answer answer, int64_t priority
):
    cdef Proxy proxy = remote.proxy
    cdef Collection collection = proxy.collection
    cdef Post post = collection.scheduler.post
    if collection.destroyed and proxy.reach != PART:
        raise CharmlikeError(f"cannot call {remote}, as its collection has been destroyed")
    cdef Writer writer = post.compose(CALL if proxy.reach == ONE else BROADCAST, collection.id, proxy.slot)
    cdef uint8_t flags = 0
    cdef Future future = None
    if priority:
        flags |= HAS_PRIORITY
        writer.write_word(priority)
    if answer != NO_ANSWER:
        flags |= HAS_REPLY
        future = collection.directory.futures.create() if proxy.reach == ONE else Gathering(0)
        future.origin = remote
        future.register()
        writer.write_word(future.id)
    if proxy.reach == PART:
        flags |= TO_SECTION
        writer.write_value(proxy)
    if proxy.reach != ONE and answer == RESULT:
        flags |= WANTS_RESULTS
    if remote.method is None:
        flags |= HAS_NAME
        writer.write_value(remote.name)
    else:
        header_of(writer).method = remote.method.id
    header_of(writer).flags = flags
    write_arguments(writer, args, count, keywords)

    cdef int pe
    if post.gate is not None:
        post.gate()
    if proxy.reach == ONE:
        if collection.directory.traffic is not None:
            collection.directory.count_traffic(collection, proxy.slot, writer)
        pe = collection.route(proxy.slot)
        post.send(writer, pe)
        if priority < 0:
            post.transport.alert(pe)
        if future is not None:
            future.lend(1)
        return future

    if proxy.reach == PART:
        pes = proxy.section.pes()
    else:
        pes = range(post.pes) if remote.name == "ckDestroy" else collection.reached_pes()
    post.send_to_each(writer, pes)
    if priority < 0:
        for pe in pes:
            post.transport.alert(pe)
    if future is not None:
        (<Gathering>future).with_results = answer == RESULT
        future.in_broadcast = True
        future.missing = len(pes)
        future.lend(len(pes))
    return future


cdef int write_arguments(Writer writer, PyObject** args, Py_ssize_t count, tuple keywords) except -1:
    if count > MOST_ARGUMENTS:
        raise ArgumentError(f"a call takes at most {MOST_ARGUMENTS:,} arguments; pass a list instead")
    cdef list values
    cdef Py_ssize_t at
    if keywords:
        values = [<object>args[at] for at in range(count)]
        values.append(keywords)
        args, count = PySequence_Fast_ITEMS(values), count + 1
        header_of(writer).flags |= HAS_KEYWORDS
    writer.write_values(args, count)
    header_of(writer).count = count
    if writer.mutable:
        header_of(writer).flags |= MUTABLE
    return 0


cdef class ProxyDecoder(Decoder):
    cdef Directory directory

    def __cinit__(self, Directory directory):
        self.directory = directory
        for tag in (tags.PROXY, tags.SECTION, tags.REMOTE_METHOD):
            directory.post.codec.register(tag, self)

    cdef object decode(self, Reader reader, uint8_t tag):
        if tag == tags.REMOTE_METHOD:
            proxy = read(reader)
            return getattr(proxy, read(reader))
        cdef uint64_t number
        if tag == tags.SECTION:
            number = read_word(reader)
            return section_proxy(self.directory.sections.find(number, read(reader)))
        cdef Collection collection = self.directory.read(reader)
        reader.cursor += 1
        if (reader.cursor - 1)[0] == WHOLE:
            return whole_proxy(collection)
        number = read_word(reader)
        if collection.is_wide(number):
            collection.wide[number] = tuple(map(int, read(reader).split()))
        return element_proxy(collection, number)


cdef tuple reduce_encodable(Encodable value, Directory directory):
    """For a pickle that the user makes."""
    cdef Writer writer = directory.post.codec.writer()
    writer.write_value(value)
    data = writer.start[:writer.cursor - writer.start]
    directory.post.codec.recycle(writer)
    return unpickle, (data,)


def unpickle(bytes data):
    if active is None:
        raise CharmlikeError("a proxy means nothing outside its job")
    cdef Reader reader = Reader(None)
    reader.cursor = data
    reader.decoders = active.post.codec.decoders
    return reader.read_value()


cdef enable_vectorcall():
    """Cython gives an extension type only the tuple-and-dict way of being called."""
    cdef RemoteMethod sample = RemoteMethod.__new__(RemoteMethod)
    cdef CallableType* kind = <CallableType*><PyTypeObject*>RemoteMethod
    kind.tp_vectorcall_offset = <char*>&sample.vectorcall - <char*><PyObject*>sample
    kind.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL


enable_vectorcall()
