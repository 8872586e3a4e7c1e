cimport cython
from libc.stdint cimport uint64_t

from charmlike.runtime.chares.classes cimport ChareClass
from charmlike.runtime.chares.collection cimport Collection, Directory, Form
from charmlike.runtime.chares.element cimport Call, Element
from charmlike.runtime.chares.proxy cimport Proxy
from charmlike.runtime.codec.writer cimport Writer
from charmlike.runtime.scheduler.mailbox cimport Handler
from charmlike.runtime.scheduler.message cimport Message, Post


@cython.final
cdef class Creator(Handler):
    cdef Directory directory
    cdef Post post
    cdef dict singles
    cdef int next_pe
    cdef public object seal

    cdef Collection new_collection(self, ChareClass chare_class, Form form, tuple shape, uint64_t map_id, uint64_t id)
    cdef Collection singles_of(self, ChareClass chare_class)
    cpdef Proxy chare(self, object cls, object args, object pe)
    cdef int write_constructor_call(self, Writer writer, Collection collection, object args) except -1
    cdef int announce(self, Collection collection, object args, object section, bint synced) except -1
    cdef int create_chare(self, Message message) except -1
    cdef int create_collection(self, Message message) except -1
    cdef int create_inserted(self, Message message) except -1
    cdef Call construct(self, Element element, tuple args)
    cpdef int checked_pe(self, object pe) except -1
