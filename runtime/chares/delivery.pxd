from cpython.object cimport PyObject

from charmlike.runtime.chares.classes cimport ChareClass, Method
from charmlike.runtime.chares.collection cimport Collection, Directory
from charmlike.runtime.chares.element cimport Call, Element
from charmlike.runtime.scheduler.message cimport Message


cpdef tuple pack_call(Call call)
cpdef Call unpack_call(Element element, tuple packed)
cpdef int relay(Call call, int pe) except -1
cdef object read_method_key(Message message)
cdef Method find_method(ChareClass chare_class, object key)
cdef int refuse(Directory directory, Message message, object error, str where) except -1
cdef Element locate_slowly(Directory directory, Message message)


cdef inline int split_keywords(Call call) except -1:
    cdef Py_ssize_t last = len(call.args) - 1
    call.args, call.keywords = call.args[:last], call.args[last]
    return 0


cdef inline Element locate(Directory directory, Message message):
    """The element that a message is for, or None if the message has been dealt with in another way."""
    if directory.last_slot == message.header.slot and directory.last_id == message.header.target:
        if directory.last_found != NULL:
            return <Element>directory.last_found
    collection = directory.collections.get(message.header.target)
    if collection is not None:
        element = (<Collection>collection).elements.get(message.header.slot)
        if element is not None:
            directory.last_found = <PyObject*>element
            directory.last_id, directory.last_slot = message.header.target, message.header.slot
            return <Element>element
    return locate_slowly(directory, message)
