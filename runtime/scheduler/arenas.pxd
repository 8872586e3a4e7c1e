cdef void reuse_arenas() noexcept
cdef void release_unused_arenas() noexcept
