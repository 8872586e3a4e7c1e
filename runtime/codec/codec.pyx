"""One PE's writers and decoders."""

cimport cython

from charmlike.runtime.codec.reader cimport Reader
from charmlike.runtime.codec.tags cimport TAGS


@cython.final
cdef class Codec:
    def __cinit__(self, Heap heap):
        self.heap = heap
        self.decoders = [None] * TAGS
        self.usual = Writer(heap)

    cdef int register(self, int tag, Decoder decoder) except -1:
        self.decoders[tag] = decoder
        return 0

    cpdef object capture(self, object value):
        """The value as a receiver would get it, safe from later changes to the original."""
        if is_atom(value):
            return value
        cdef Writer writer = self.writer()
        writer.write_value(value)
        if not writer.mutable:
            self.recycle(writer)
            return value
        writer.seal(1)
        writer.unsent = 0
        cdef Reader reader = Reader(self.heap)
        reader.cursor = writer.start
        reader.end = writer.cursor - 8 * writer.block_count
        reader.block_count = writer.block_count
        reader.body = writer.body
        reader.loans = writer.loans
        reader.decoders = self.decoders
        reader.may_keep = True
        try:
            return reader.read_value()
        finally:
            reader.release()
            self.recycle(writer)
