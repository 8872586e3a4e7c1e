"""Remote memory access: windows, and the operations and synchronization on them."""
