"""Proxies and their methods: names for chares that mean the same on every PE."""

cimport cython
from cpython.object cimport PyObject, PyObject_GenericGetAttr, PyTypeObject
from cpython.ref cimport _Py_REFCNT
from libc.stdint cimport uint8_t

from charmlike.runtime.chares.classes cimport ChareClass
from charmlike.runtime.chares.collection cimport GROUP, SINGLES, Directory, active_directory
from charmlike.runtime.codec cimport tags
from charmlike.runtime.codec.reader cimport Decoder, Reader, read, read_word
from charmlike.runtime.codec.writer cimport Writer

from charmlike.runtime.errors import CharmlikeError


cdef extern from "Python.h":
    ctypedef struct CallableType "PyTypeObject":
        Py_ssize_t tp_vectorcall_offset
        unsigned long tp_flags
    unsigned long Py_TPFLAGS_HAVE_VECTORCALL
    object PyVectorcall_Call(object function, object args, object keywords)
    object PyMethod_New(object function, object instance)
    PyObject* PyMethod_GET_SELF(object method)

cdef void* caller = NULL
cdef object last_own_name = object(), last_own_method = None
cdef RemoteMethod last_remote = RemoteMethod.__new__(RemoteMethod)  # used again if nothing else refers to it
cdef frozenset OWN_NAMES = frozenset({"ckInsert", "ckDoneInserting", "ckLocalBranch", "issec", "section"})


@cython.final
@cython.no_gc
cdef class Proxy(Encodable):
    """Stands for one chare, a whole collection or a section. Calling a method on it sends a message."""

    def __init__(self):
        raise TypeError("proxies come from Chare(), Group() and Array()")

    def __getattribute__(self, name):
        global last_own_name, last_own_method
        if name is last_own_name and PyMethod_GET_SELF(last_own_method) == <PyObject*>self:
            return last_own_method  # programs call ckLocalBranch in their inner loops
        if self.collection.chare_class is not None and self.reach != PART:
            if last_remote.name is name and last_remote.proxy.collection is self.collection:
                method = last_remote.method
            else:
                method = self.collection.chare_class.methods.get(name)
            if method is not None:
                return remote_method(self, <Method>method, <str>name)
            if name in OWN_METHODS:
                last_own_method, last_own_name = PyMethod_New(OWN_METHODS[name], self), name
                return last_own_method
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
        cdef Collection collection = self.collection
        if collection.form != GROUP:
            raise CharmlikeError(f"only a group has a local branch, and {self!r} is not one")
        element = collection.elements.get(collection.scheduler.post.pe)
        chare = None if element is None else element.chare
        return collection.directory.creator.local_member(collection.id) if chare is None else chare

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


cdef dict OWN_METHODS = {name: getattr(Proxy, name) for name in OWN_NAMES if name.startswith("ck")}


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
    last_remote.vectorcall = caller
    if last_remote.proxy is not proxy:
        last_remote.proxy = proxy
    if last_remote.name is not name or last_remote.method is not method:
        last_remote.method = method
        last_remote.name = name
    return last_remote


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
    cdef Directory directory = active_directory("a proxy means nothing outside its job")
    cdef Reader reader = Reader(None)
    reader.cursor = data
    reader.decoders = directory.post.codec.decoders
    return reader.read_value()


cdef call_remote_methods_with(void* vectorcall):
    """By hand, as Cython gives an extension type only the tuple-and-dict way of being called."""
    global caller
    caller = vectorcall
    cdef RemoteMethod sample = RemoteMethod.__new__(RemoteMethod)
    cdef CallableType* kind = <CallableType*><PyTypeObject*>RemoteMethod
    kind.tp_vectorcall_offset = <char*>&sample.vectorcall - <char*><PyObject*>sample
    kind.tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL
