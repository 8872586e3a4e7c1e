"""Making and destroying chares, on the PE that asks and on the PEs where they live."""

cimport cython
from cpython.sequence cimport PySequence_Fast_ITEMS

from charmlike.runtime.chares.broadcasts cimport Sweep
from charmlike.runtime.chares.collection cimport DENSE, GROUP, MOST_DIMENSIONS, SINGLES, SINGLES_BIT, SPARSE
from charmlike.runtime.chares.delivery cimport pack_call, unpack_call
from charmlike.runtime.chares.element cimport new_call, new_element
from charmlike.runtime.chares.proxy cimport WHOLE, element_proxy, whole_proxy
from charmlike.runtime.chares.sending cimport write_arguments
from charmlike.runtime.scheduler.message cimport CREATE_CHARE, CREATE_COLLECTION, FLAG_B, FLAG_C, INSERT, header_of
from charmlike.runtime.transport.base cimport PE_BITS, PE_MASK

from math import prod
from operator import index as as_integer

from charmlike.runtime.errors import ArgumentError, CharmlikeError

cdef enum:
    HAS_CLASS = FLAG_B  # of a single chare: its collection and class come first
    DONE_EARLY = FLAG_B  # of a collection: this PE needed it before its turn
    SYNCED = FLAG_C
    MOST_ELEMENTS = 2_000_000_000


@cython.final
cdef class Creator(Handler):
    def __cinit__(self, Directory directory):
        self.directory = directory
        self.post = directory.post
        self.singles = {}
        self.next_pe = self.post.pe
        directory.creator = self
        for kind in (CREATE_CHARE, CREATE_COLLECTION, INSERT):
            directory.scheduler.mailbox.register(kind, self)

    cdef Collection new_collection(self, ChareClass chare_class, Form form, tuple shape, uint64_t map_id, uint64_t id):
        cdef Collection collection = self.directory.find(id or self.post.new_id(), chare_class.key, map_id, form, shape)
        collection.chare_class = chare_class
        return collection

    cpdef int checked_pe(self, object pe) except -1:
        if type(pe) is not int and not hasattr(pe, "__index__") or not 0 <= pe < self.post.pes:
            raise CharmlikeError(f"there is no PE {pe!r}: this job's are 0 to {self.post.pes - 1}")
        return as_integer(pe)

    cdef int write_constructor_call(self, Writer writer, Collection collection, object args) except -1:
        if not isinstance(args, (list, tuple)):
            raise ArgumentError(f"args must be a list or tuple of the constructor's arguments, not {args!r:.80}")
        cdef tuple values = tuple(args)
        if collection.known_class() is not None and not (
            collection.chare_class.constructor.fewest <= len(values) <= collection.chare_class.constructor.most
        ):
            collection.chare_class.constructor.check(len(values), ())
        return write_arguments(writer, PySequence_Fast_ITEMS(values), len(values), None)

    cdef Collection singles_of(self, ChareClass chare_class):
        collection = self.singles.get(chare_class)
        if collection is None:
            collection = self.new_collection(chare_class, SINGLES, (1,), 0, self.post.new_id() | SINGLES_BIT)
            self.singles[chare_class] = collection
        return <Collection>collection

    cpdef Proxy chare(self, object cls, object args, object pe):
        cdef ChareClass chare_class = self.directory.classes.describe(cls)
        cdef Collection collection = self.singles_of(chare_class)
        cdef int home
        if pe == -1:
            home = self.next_pe = (self.next_pe + 1) % self.post.pes
        else:
            home = self.checked_pe(pe)
        cdef Writer writer = self.post.compose(CREATE_CHARE, collection.id, 0)
        cdef bint introduces = home not in chare_class.told
        if introduces:
            header_of(writer).flags = HAS_CLASS
            collection.write(writer)
            writer.write_value(cls)
        self.write_constructor_call(writer, collection, args)
        # Numbered last, as pickling could create others, and slots must reach a PE in rising order.
        cdef uint64_t slot = self.post.new_id() & ~<uint64_t>PE_MASK | home
        header_of(writer).slot = slot
        self.post.send(writer, home)
        if introduces:
            chare_class.told.add(home)
        return element_proxy(collection, slot)

    def main_chare(self, cls, args):
        cdef Collection collection = self.singles_of(self.directory.classes.describe(cls))
        collection.newest = self.post.new_id()
        cdef Element element = new_element(collection, collection.newest)
        element.indexless = element.pinned = True
        return self.construct(element, (args,))

    def builtin_group(self, cls, uint64_t number):
        """A group that each PE makes for itself before it takes any message, under the same small number."""
        collection = self.new_collection(self.directory.classes.describe(cls), GROUP, (1,), 0, number << PE_BITS)
        collection.created = True
        collection.proxy = whole_proxy(collection)
        collection.seats, collection.seat_pes = (self.post.pe,), range(self.post.pes)
        cdef Element element = new_element(collection, self.post.pe)
        collection.admit(element.slot, element)
        element.embody()
        element.chare.__init__()
        element.constructing = False
        return collection.proxy

    def group(self, cls, args, pes):
        collection = self.new_collection(self.directory.classes.describe(cls), GROUP, (1,), 0, 0)
        section = None
        if pes is not None:
            slots = sorted({self.checked_pe(pe) for pe in pes})
            section = self.directory.sections.create([(collection, slots)], closed=True)
        self.announce(collection, args, section, False)
        return section or whole_proxy(collection)

    def array(self, cls, dims, ndims, args, array_map, bint synced):
        cdef ChareClass chare_class = self.directory.classes.describe(cls)
        shape = checked_shape(dims, ndims)
        cdef uint64_t map_id = 0
        if array_map is not None:
            if not is_array_map(array_map):
                raise CharmlikeError("map must be the proxy of a whole Group whose class has a procNum method")
            map_id = (<Proxy>array_map).collection.id
        collection = self.new_collection(chare_class, SPARSE if dims is None else DENSE, shape, map_id, 0)
        self.announce(collection, None if dims is None else args, None, synced)
        return whole_proxy(collection)

    cdef int announce(self, Collection collection, object args, object section, bint synced) except -1:
        cdef Writer writer = self.post.compose(CREATE_COLLECTION, collection.id, 0)
        try:
            collection.write(writer)
            writer.write_value((collection.chare_class.cls, section))
            if collection.form != SPARSE:
                self.write_constructor_call(writer, collection, args)
            if synced:
                check_resumes(collection)
                header_of(writer).flags |= SYNCED
        except BaseException:
            collection.forget()
            raise
        return self.post.send_to_each(writer, range(self.post.pes))

    def insert(self, Collection collection, index, args, pe, bint synced):
        if collection.form != SPARSE:
            raise CharmlikeError(f"only an array made with ndims and no dims takes ckInsert, unlike {collection.name}")
        cdef uint64_t slot = collection.slot_of(index)
        cdef Writer writer = self.post.compose(INSERT, collection.id, slot)
        header_of(writer).method = 0 if pe == -1 else self.checked_pe(pe) + 1
        if collection.is_wide(slot):
            writer.write_value(collection.index_of(slot))
        self.write_constructor_call(writer, collection, args)
        if synced:
            check_resumes(collection)
            header_of(writer).flags |= SYNCED
        if self.post.gate is not None:
            self.post.gate()
        self.post.send(writer, collection.route(slot))

    def done_inserting(self, Collection collection):
        if collection.form == SPARSE:
            self.seal(collection)

    def local_member(self, uint64_t id):
        """This PE's member of a group, constructed now if its turn has not come."""
        cdef Collection collection = self.directory.collections.get(id)
        cdef Message message
        if collection is None and self.directory.is_gone(id):
            raise CharmlikeError("the group has been destroyed")
        if collection is None or not collection.created:
            message = self.directory.scheduler.mailbox.find(CREATE_COLLECTION, id)
            self.create_collection(message)
            message.header.flags |= DONE_EARLY
            collection = self.directory.collections.get(id)
        cdef Element element = collection.elements.get(self.post.pe)
        if element is not None and element.chare is None:
            self.directory.scheduler.run_now(unpack_call(element, pack_call(collection.constructor_call)))
            collection.constructor_call = None
        return None if element is None else element.chare

    cdef int handle(self, Message message) except -1:
        if message.header.kind == INSERT:
            return self.create_inserted(message)
        if message.header.kind == CREATE_CHARE:
            self.create_chare(message)
        else:
            id, source = message.header.target, message.source
            if not message.header.flags & DONE_EARLY:
                self.create_collection(message)
            self.directory.newest[source] = max(id, self.directory.newest.get(source, 0))
        return self.directory.scheduler.mailbox.unstall()

    cdef int create_chare(self, Message message) except -1:
        cdef Collection collection
        if message.header.flags & HAS_CLASS:
            collection = self.directory.read(message)
            collection.chare_class = self.directory.classes.adopt(message.read_value(), collection.descriptor.class_key)
        else:
            collection = <Collection>self.directory.collections.get(message.header.target)
        collection.newest = message.header.slot
        self.construct(new_element(collection, message.header.slot), message.read_values(message.header.count))
        return 0

    cdef Call construct(self, Element element, tuple args):
        element.collection.admit(element.slot, element)
        cdef Call call = new_call(element, element.collection.chare_class.constructor)
        call.args = args
        if element.collection.form == GROUP:
            element.collection.constructor_call = call
        self.directory.scheduler.ready.append(call)
        return call

    cdef int create_collection(self, Message message) except -1:
        cdef Collection collection = self.directory.read(message)
        cls, section = message.read_value()
        collection.chare_class = self.directory.classes.adopt(cls, collection.descriptor.class_key)
        collection.proxy = section or whole_proxy(collection)
        # Two threads' creations can arrive out of the order of their ids, so this may have looked destroyed.
        collection.created, collection.destroyed = True, False
        self.directory.collections.put(collection.id, collection)
        if collection.form == SPARSE:
            return 0
        cdef int here = self.post.pe
        if section is not None:
            collection.seat_pes = (<Proxy>section).section.pes()
            collection.seats = (here,) if here in collection.seat_pes else ()
        elif collection.descriptor.map_id:
            homes = [collection.route(slot) for slot in range(collection.size)]
            collection.seats = [slot for slot, home in enumerate(homes) if home == here]
            collection.seat_pes = sorted(set(homes))
        else:
            collection.seats = collection.block(here)
            collection.seat_pes = range(min(collection.size, <uint64_t>self.post.pes))

        if collection.form == GROUP:
            if collection.seats:
                self.construct(new_element(collection, here), message.read_values(message.header.count))
            return 0
        cdef Sweep sweep = Sweep.__new__(Sweep)
        cdef Element element
        sweep.elements = [new_element(collection, slot) for slot in collection.seats]
        for element in sweep.elements:
            collection.elements.put(element.slot, element)
        collection.members = sweep.elements
        if message.header.flags & SYNCED:
            self.directory.barrier.add_array(collection, sweep.elements)
        sweep.method = collection.chare_class.constructor
        sweep.load(message)
        self.directory.scheduler.ready.append(sweep)
        return 0

    cdef int create_inserted(self, Message message) except -1:
        cdef Collection collection = self.directory.collections.get(message.header.target)
        cdef uint64_t slot = message.header.slot
        cdef int wanted = <int>message.header.method - 1
        if self.directory.awaits_creation(message.header.target):
            return self.directory.scheduler.mailbox.stall(message)
        if collection is None or collection.destroyed:
            return 0  # the destruction of the whole array has overtaken it
        if collection.is_wide(slot):
            collection.slot_of(message.read_value())
        if collection.elements.get(slot) is not None or slot in collection.away:
            raise CharmlikeError(f"{collection.name_of(slot)} was inserted twice")
        cdef Element element
        if wanted >= 0 and wanted != self.post.pe:
            collection.away[slot] = wanted
            self.post.send(self.post.copy_of(message), wanted)
        else:
            element = new_element(collection, slot)
            element.counted = False
            if message.header.flags & SYNCED:
                self.directory.barrier.add_inserted(element)
            self.construct(element, message.read_values(message.header.count))
        if slot in collection.early:
            self.directory.scheduler.mailbox.replay(collection.early.pop(slot))
        return 0

    def destroy(self, Element element):
        cdef Call call
        self.directory.teams.withdraw(element)
        element.destroyed = True
        element.collection.dismiss(element.slot)
        if element.uses_sync:
            self.directory.barrier.remove_destroyed(element)
        for call in (element.holding.take_calls() if element.holding is not None else []) + (element.deferred or []):
            self.directory.scheduler.ready.append(call)
        element.chare = element.pipes = element.deferred = None
        element.wish = -1

    def condemn(self, Collection collection):
        """Every member has been told to destroy itself."""
        self.directory.teams.condemn(collection)
        collection.destroyed = True
        self.directory.barrier.remove_array(collection)
        for messages in collection.early.values():
            self.directory.scheduler.mailbox.replay(messages)
        collection.early.clear()
        if not collection.elements.count:
            collection.forget()


cdef bint is_array_map(object proxy) except -1:
    return (
        type(proxy) is Proxy
        and (<Proxy>proxy).reach == WHOLE
        and (<Proxy>proxy).collection.form == GROUP
        and hasattr(proxy, "procNum")
    )


cdef int check_resumes(Collection collection) except -1:
    if collection.known_class() is not None and not hasattr(collection.chare_class.cls, "resumeFromSync"):
        raise CharmlikeError(f"useAtSync=True needs {collection.name} to have a resumeFromSync method")
    return 0


cdef tuple checked_shape(dims, ndims):
    if dims is None:
        if ndims == -1:
            raise CharmlikeError("an Array needs dims, or ndims if it is to start empty")
        shape = (0,) * max(0, as_integer(ndims))
    else:
        try:
            shape = tuple(map(as_integer, dims)) if hasattr(dims, "__len__") else (as_integer(dims),)
        except TypeError:
            raise ArgumentError(f"dims must be an integer or a sequence of them, not {dims!r}") from None
        if ndims not in (-1, len(shape)):
            raise CharmlikeError(f"dims={dims!r} and ndims={ndims!r} disagree")
    if not 1 <= len(shape) <= MOST_DIMENSIONS:
        raise CharmlikeError(f"an Array has 1 to {MOST_DIMENSIONS} dimensions, not {len(shape)}")
    if min(shape) < 0 or prod(shape) > MOST_ELEMENTS:
        raise CharmlikeError(f"an Array has 0 to {MOST_ELEMENTS:,} elements, so dims cannot be {dims!r}")
    return shape
