from charmlike.runtime.chares.element cimport Element


cdef int wait_until(Element element, str text, dict names) except -1
