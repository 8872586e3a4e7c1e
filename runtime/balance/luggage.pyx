"""A chare packed up with everything that the runtime holds for it, for another PE or for a checkpoint."""

cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.broadcasts cimport Sweep
from charmlike.runtime.chares.collection cimport GROUP, SINGLES, Collection, Directory
from charmlike.runtime.chares.delivery cimport pack_call, unpack_call
from charmlike.runtime.chares.element cimport Call, Element, new_call, new_element, set_traveller
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.mailbox cimport Handler
from charmlike.runtime.scheduler.message cimport ARRIVAL, FLAG_A, Message, header_of
from charmlike.runtime.scheduler.scheduler cimport Scheduler
from charmlike.runtime.scheduler.tasks cimport Task

from functools import partial
from pickle import loads

from charmlike.runtime.balance.packing import Packing
from charmlike.runtime.codec.pickling import Pickler
from charmlike.runtime.codec.writer import travels_beside_pickle

cdef enum:
    HAS_CLASS = FLAG_A

# Checkpoints store these numbers, and the record below.
cdef enum Trait:
    PINNED = 1
    USES_SYNC = 2
    AT_SYNC = 4
    COUNTED = 8
    INDEXLESS = 16


def queued_calls(Scheduler scheduler):
    """In a pause: by element, the calls that have yet to begin, in order."""
    cdef dict calls = {}
    cdef list tasks = []
    cdef Call call
    for task in scheduler.frozen:
        if type(task) is Sweep:
            call = (<Sweep>task).next_call()
            while call is not None:
                call.queued = True
                tasks.append(call)
                call = (<Sweep>task).next_call()
        else:
            tasks.append(task)
    scheduler.frozen = tasks
    for task in tasks:
        if type(task) is Call and (<Call>task).stack is None:
            call = <Call>task
            if call.element.chare is None or call.method is not call.element.collection.chare_class.constructor:
                (<list>calls.setdefault(call.element, [])).append(call)
    return calls


cpdef list calls_of(Element element, dict queued):
    """Every call that it has yet to run, oldest first."""
    cdef list calls = [] if element.holding is None else element.holding.calls()
    return calls + (element.deferred or []) + queued.get(element, [])


cpdef tuple record_of(Element element, list packed_calls):
    cdef int traits = (
        PINNED * element.pinned | USES_SYNC * element.uses_sync | AT_SYNC * element.at_sync
        | COUNTED * element.counted | INDEXLESS * element.indexless
    )
    index = element.collection.index_of(element.slot) if element.collection.is_wide(element.slot) else None
    return traits, index, element.unseated, packed_calls, element.pipes


def has_unread_items(Element element):
    if element.pipes is None:
        return False
    _, (_, contents) = element.pipes.__reduce__()
    return any(items for _, items in contents)


cpdef Element blank_element(Collection collection, uint64_t slot):
    """One to unpickle a record and a chare for."""
    cdef Element element = new_element(collection, slot)
    set_traveller(element)
    return element


cpdef int install(Element element, tuple record, object chare, bint moved) except -1:
    """Make an element live here. Without a chare, its constructor is among the calls."""
    cdef Collection collection = element.collection
    cdef int traits
    traits, index, element.unseated, packed_calls, _ = record
    element.pinned, element.indexless = traits & PINNED != 0, traits & INDEXLESS != 0
    element.uses_sync, element.at_sync = traits & USES_SYNC != 0, traits & AT_SYNC != 0
    element.counted = traits & COUNTED != 0
    if index is not None:
        collection.wide[element.slot] = index
    cdef list calls = [unpack_call(element, packed) for packed in packed_calls]
    cdef Call call
    if chare is not None:
        element.embody(chare)
        element.constructing = False
        if moved and collection.chare_class.migrated is not None:
            call = new_call(element, collection.chare_class.migrated)
            call.args = ()
            calls.insert(0, call)
    elif collection.form == GROUP:
        collection.constructor_call = calls[0]
    collection.admit(element.slot, element)
    if element.uses_sync and not (element.counted or moved):
        collection.directory.barrier.add_inserted(element)  # a restarted job must wait for ckDoneInserting too
    elif element.uses_sync:
        collection.directory.barrier.add(element)
    for call in calls:
        collection.scheduler.ready.append(call)
    return 0


def send(Element element, int pe, dict queued):
    """Send a copy of the element, which stays as it is until `retire`."""
    cdef Collection collection = element.collection
    cdef bint introduces = collection.form == SINGLES and pe not in collection.chare_class.told
    record = record_of(element, [pack_call(call) for call in calls_of(element, queued)])
    luggage = record, (element.seats, element.load, element.earlier_seconds, element.size), element.chare
    pickled_class = Pickler(travels_beside_pickle).pack((collection.chare_class.cls,)) if introduces else None

    def write():
        cdef Writer writer = collection.directory.post.compose(ARRIVAL, collection.id, element.slot)
        header_of(writer).flags = HAS_CLASS * introduces
        collection.write(writer)
        if introduces:
            writer.write_value(pickled_class)
        writer.pickles_views = True
        writer.write_value(luggage)
        return writer

    collection.directory.post.send(Packing(element).run(write), pe)


def unpicklable_attribute(Element element):
    """The name of the first, if there is one."""
    pickler = Pickler(travels_beside_pickle)
    for name, value in list(vars(element.chare).items()):
        try:
            Packing(element).run(partial(pickler.pack, (value,)))
        except Exception:
            return name


def stay(Element element):
    """It is not going to move, so the calls that waited for that go ahead of its later ones."""
    cdef Scheduler scheduler = element.collection.scheduler
    cdef Task task
    cdef list waited = element.deferred or []
    if element.holding is not None and not element.holding.queued:
        waited.insert(0, element.holding)
    for task in waited:
        task.queued = True
    scheduler.frozen[:0] = waited
    element.wish, element.deferred = -1, None


def retire(Element element):
    """Its copy has arrived."""
    element.collection.dismiss(element.slot)
    if element.uses_sync:
        element.collection.directory.barrier.remove(element)
    if element.holding is not None:
        element.holding.take_calls()
    element.destroyed = True
    element.chare = element.pipes = element.deferred = element.holding = None


@cython.final
cdef class Arrivals(Handler):
    cdef Directory directory
    cdef public dict arrived  # slots, by collection
    cdef public dict failed   # reasons, by collection id and slot

    def __cinit__(self, Directory directory):
        self.directory = directory
        self.arrived, self.failed = {}, {}
        directory.scheduler.mailbox.register(ARRIVAL, self)

    cdef int handle(self, Message message) except -1:
        cdef Collection collection = self.directory.read(message)
        cdef Directory directory = self.directory
        cdef Element element = blank_element(collection, message.header.slot)
        try:
            if message.header.flags & HAS_CLASS:
                data, beside = message.read_value()
                (cls,) = loads(data, buffers=beside)
                collection.chare_class = directory.classes.adopt(cls, collection.descriptor.class_key)
            collection.known_class()
            record, measures, chare = message.read_value()
            element.seats, element.load, element.earlier_seconds, element.size = measures
            install(element, record, chare, True)
        except Exception as error:
            self.failed[collection.id, element.slot] = f"{type(error).__name__}: {error}"
        else:
            (<list>self.arrived.setdefault(collection, [])).append(element.slot)
        set_traveller(None)
        return 0
