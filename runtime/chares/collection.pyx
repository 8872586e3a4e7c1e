"""Groups, arrays and single chares as one PE sees them: their indexes, and which PE each member is reached through.

A member is named by its collection's id and a 64-bit slot, and slots sort as indexes do.
"""

cimport cython
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.number cimport PyNumber_Index
from libc.string cimport memcpy

from charmlike.runtime.chares.classes cimport name_hash
from charmlike.runtime.scheduler.message cimport RESERVED_IDS
from charmlike.runtime.transport.base cimport PE_BITS, PE_MASK, reserve

from charmlike.runtime.errors import ChareIndexError, CharmlikeError

cdef size_t FIXED_PART = sizeof(Descriptor) - MOST_DIMENSIONS * sizeof(int64_t)
# In a sparse array, coordinates share a slot's low 63 bits. An index too wide for that is hashed, and marked here.
cdef uint64_t WIDE = 1ULL << 63
cdef Directory active = None


def activate(Directory directory):
    global active
    active = directory


cdef Directory active_directory(str complaint):
    if active is None:
        raise CharmlikeError(complaint)
    return active


cdef inline size_t descriptor_size(Descriptor* descriptor) noexcept:
    return FIXED_PART + (descriptor.ndims * sizeof(int64_t) if descriptor.form == DENSE else 0)


cdef class Express:
    cdef bint offer(self, object element, Method method, PyObject** args, Py_ssize_t count, uint64_t reply) except -1:
        """Deliver a call to an element of this PE without a message, if nobody could tell the difference."""
        raise NotImplementedError


@cython.final
cdef class Directory:
    """The collections that this PE knows of."""

    def __cinit__(self, Scheduler scheduler, Futures futures, base_class):
        self.scheduler = scheduler
        self.post = scheduler.post
        self.futures = futures
        self.classes = Classes(base_class, (<object>self.post).new_id)
        self.collections = IdTable()
        self.newest = {}

    cdef Collection read(self, Reader reader):
        cdef Descriptor* descriptor = <Descriptor*>reader.cursor
        reader.cursor += descriptor_size(descriptor)
        known = self.collections.get(descriptor.id)
        return <Collection>known if known is not None else self.add(descriptor)

    cdef Collection add(self, Descriptor* descriptor):
        cdef Collection collection = Collection(self)
        memcpy(&collection.descriptor, descriptor, descriptor_size(descriptor))
        collection.id = descriptor.id
        collection.form = <Form>descriptor.form
        collection.ndims = descriptor.ndims
        collection.size = self.post.pes if descriptor.form == GROUP else 1
        if descriptor.form == DENSE:
            for axis in range(descriptor.ndims):
                collection.size *= descriptor.extents[axis]
        if descriptor.form != SINGLES and self.is_gone(descriptor.id):
            collection.created = collection.destroyed = True
        else:
            self.collections.put(descriptor.id, collection)
        return collection

    def find(self, id, class_key, map_id, form, shape):
        """The collection with that `identity`."""
        cdef Descriptor descriptor
        if self.collections.get(id) is not None:
            return self.collections.get(id)
        descriptor.id, descriptor.class_key, descriptor.map_id = id, class_key, map_id
        descriptor.form, descriptor.ndims = form, len(shape)
        for axis in range(len(shape)):
            descriptor.extents[axis] = shape[axis]
        return self.add(&descriptor)

    cdef int count_traffic(self, Collection collection, uint64_t slot, Writer writer) except -1:
        sender = getattr(self.scheduler.running, "element", None)
        if sender is not None and self.scheduler.measuring:
            pair = sender.collection.id, sender.slot, collection.id, slot
            self.traffic[pair] = self.traffic.get(pair, 0) + (writer.cursor - writer.start + writer.attached_bytes)
        return 0

    cdef bint awaits_creation(self, uint64_t id) except -1:
        """Whether the message that creates this group or array has still to come."""
        cdef Collection collection = self.collections.get(id)
        return not self.is_gone(id) if collection is None else not collection.created

    cpdef bint is_gone(self, uint64_t id) except -1:
        """Whether a group or array that is not in the directory was once. Every PE hears of each, in order."""
        return id & ~SINGLES_BIT <= self.restored or id <= <uint64_t>self.newest.get(id & PE_MASK, 0)

    def note_restart(self, uint64_t serial):
        """Whatever was made with a serial number up to this one, and has not been restored, is gone."""
        self.restored = serial << PE_BITS | PE_MASK


@cython.final
cdef class Collection:
    def __cinit__(self, Directory directory):
        self.directory = directory
        self.scheduler = directory.scheduler
        self.elements = IdTable()
        self.routes = IdTable()
        self.away = {}  # the PEs of elements that were inserted elsewhere, and are still reached through this one
        self.early = {}  # messages for elements that may yet be inserted
        self.wide = {}

    cdef int write(self, Writer writer) except -1:
        cdef size_t size = descriptor_size(&self.descriptor)
        memcpy(reserve(writer, size), &self.descriptor, size)
        return 0

    cpdef ChareClass known_class(self):
        """None if the class has never been on this PE."""
        if self.chare_class is None and not self.searched:
            self.searched = True
            self.chare_class = self.directory.classes.search(self.descriptor.class_key)
        return self.chare_class

    @property
    def name(self):
        return "chare" if self.known_class() is None else self.chare_class.name

    @property
    def is_builtin(self):
        return self.id >> PE_BITS <= RESERVED_IDS

    @property
    def identity(self):
        shape = self.shape if self.form == DENSE else (0,) * self.ndims
        return self.id, self.descriptor.class_key, self.descriptor.map_id, <int>self.form, shape

    @property
    def shape(self):
        if self.form == DENSE:
            return tuple([self.descriptor.extents[axis] for axis in range(self.ndims)])
        return (self.size,) if self.form == GROUP else None

    cpdef str name_of(self, uint64_t slot):
        if self.form == SINGLES:
            return self.name
        if self.is_wide(slot) and slot not in self.wide:
            return f"{self.name}[...]"
        return f"{self.name}[{slot if self.form == GROUP else ', '.join(map(str, self.index_of(slot)))}]"

    cpdef uint64_t slot_of(self, object index) except? 0:
        cdef int overflow
        cdef int64_t number
        if type(index) is int and self.ndims == 1 and self.form <= DENSE:
            number = PyLong_AsLongLongAndOverflow(index, &overflow)
            if 0 <= number < <int64_t>self.size:
                return number
        if type(index) is not tuple:
            index = tuple(index) if isinstance(index, (tuple, list)) or getattr(index, "ndim", 0) else (index,)
        return self.slot_of_coordinates(index)

    cdef uint64_t slot_of_coordinates(self, object index) except? 0:
        if len(<tuple>index) != self.ndims:
            raise ChareIndexError(f"{self.name} has {self.ndims} dimension(s), so {index} cannot be one of its indexes")
        cdef int axis, overflow, bits = 63 // self.ndims
        cdef int64_t coordinate, extent
        cdef uint64_t slot = 0
        cdef bint fits = True
        for axis in range(self.ndims):
            item = (<tuple>index)[axis]
            if type(item) is not int:
                try:
                    item = PyNumber_Index(bool(item) if getattr(item, "dtype", None) == "bool" else item)
                except TypeError:
                    raise ChareIndexError(f"an index of {self.name} is made of integers, unlike {item!r}") from None
            coordinate = PyLong_AsLongLongAndOverflow(item, &overflow)
            if self.form == SPARSE:
                fits &= not overflow and -(1LL << bits - 1) <= coordinate < 1LL << bits - 1
                slot = slot << bits | <uint64_t>coordinate + (1ULL << bits - 1)
                continue
            extent = self.descriptor.extents[axis] if self.form == DENSE else self.size
            if not 0 <= coordinate < extent:
                shown = item if self.ndims == 1 else index
                size = " x ".join(map(str, self.shape or (1,)))
                raise ChareIndexError(f"index {shown} is out of range for {self.name}, whose size is {size}")
            slot = slot * extent + coordinate
        if not fits:
            index = tuple([int(PyNumber_Index(item)) for item in index])
            slot = WIDE | name_hash(repr(index))
            if self.wide.setdefault(slot, index) != index:
                raise ChareIndexError(f"the indexes {index} and {self.wide[slot]} of {self.name} have the same hash")
        return slot

    cpdef bint is_wide(self, uint64_t slot) noexcept:
        return self.form == SPARSE and slot & WIDE

    cpdef object index_of(self, uint64_t slot):
        if self.form == GROUP:
            return slot
        if self.form == SINGLES:
            return (0,)
        if self.is_wide(slot):
            return self.wide[slot]
        if self.form == DENSE and self.ndims == 1:
            return (slot,)
        cdef int axis, bits = 63 // self.ndims
        cdef list index = [0] * self.ndims
        for axis in reversed(range(self.ndims)):
            if self.form == DENSE:
                index[axis] = slot % self.descriptor.extents[axis]
                slot //= self.descriptor.extents[axis]
            else:
                index[axis] = <int64_t>(slot & (1ULL << bits) - 1) - (1LL << bits - 1)
                slot >>= bits
        return tuple(index)

    cpdef int route(self, uint64_t slot) except -1:
        """The PE that messages for the member go to."""
        if self.routes.count:
            known = self.routes.get(slot)
            if known is not None:
                return known
        # After a restart, a slot can name a PE that the job no longer has.
        cdef uint64_t pes = self.scheduler.post.pes
        if self.form == SINGLES:
            return slot & PE_MASK if slot & PE_MASK < pes else 0
        if self.form == GROUP:
            if slot >= pes:
                raise CharmlikeError(f"{self.name_of(slot)} is gone, as the job was restarted on {pes} PEs")
            return slot
        if self.descriptor.map_id:
            return self.ask_map(slot)
        if self.form == SPARSE:
            if self.ndims == 1 and not slot & WIDE:
                return self.index_of(slot)[0] % <object>pes
            return (slot * 0x9E3779B97F4A7C15ULL >> 32) % pes
        cdef uint64_t each = self.size // pes, larger = self.size % pes
        if slot < larger * (each + 1):
            return slot // (each + 1)
        return (slot - larger) // each

    cdef int ask_map(self, uint64_t slot) except -1:
        array_map = self.directory.creator.local_member(self.descriptor.map_id)
        index = self.index_of(slot)
        pe = array_map.procNum(index)
        if not hasattr(pe, "__index__") or not 0 <= pe < self.scheduler.post.pes:
            raise CharmlikeError(
                f"{type(array_map).__name__}.procNum gave {pe!r} for index {index}, "
                f"but the PEs are 0 to {self.scheduler.post.pes - 1}"
            )
        self.routes.put(slot, PyNumber_Index(pe))
        return pe

    cpdef object block(self, int pe):
        """The slots that a PE has under the default placement."""
        cdef uint64_t each = self.size // self.scheduler.post.pes, larger = self.size % self.scheduler.post.pes
        cdef uint64_t first = pe * each + min(<uint64_t>pe, larger)
        return range(first, first + each + (<uint64_t>pe < larger))

    cpdef object reached_pes(self):
        """Where a broadcast must go."""
        cdef uint64_t pes = self.scheduler.post.pes
        by_blocks = self.form == DENSE and not self.descriptor.map_id and not self.routes.count
        return range(min(pes, self.size or 1) if by_blocks else pes)

    cpdef bint awaits(self, uint64_t slot) except -1:
        """Whether the message that creates this member here, or its collection, has still to come."""
        if self.form == SINGLES:
            return slot > max(self.newest, self.directory.restored) and self.routes.get(slot) is None
        return not self.created

    cpdef list local_members(self):
        """In order, the elements that are here and are reached here. The list never changes; a new one replaces it."""
        if self.members is None:
            here = self.scheduler.post.pe
            pairs = self.elements.items()
            pairs.sort()
            self.members = [element for slot, element in pairs if self.form != SPARSE or self.route(slot) == here]
        return self.members

    cpdef int admit(self, uint64_t slot, object element) except -1:
        self.members = None
        self.directory.last_found = NULL
        return self.elements.put(slot, element)

    cpdef int dismiss(self, uint64_t slot) except -1:
        self.members = None
        self.directory.last_found = NULL
        self.elements.remove(slot)
        if self.destroyed and not self.elements.count:
            self.forget()
        return 0

    def reroute(self, slots, pes):
        self.members = None
        for slot, pe in zip(slots, pes):
            self.routes.put(slot, pe)

    def release_chares(self):
        for element in self.elements.values():
            element.chare = None

    def forget(self):
        self.directory.last_found = NULL
        self.directory.collections.remove(self.id)
        self.proxy = self.constructor_call = None
