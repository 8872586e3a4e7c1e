"""The browser viewer: a process of its own that serves one page on loopback."""
