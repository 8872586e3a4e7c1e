from charmlike.runtime.chares.element cimport Element


cpdef set_travelling(Element element)
