"""What runs inside a PE."""

import sys

if sys.platform != "linux":
    raise ImportError(f"charmlike needs Linux (memfd, futex and abstract sockets); this is {sys.platform}")
