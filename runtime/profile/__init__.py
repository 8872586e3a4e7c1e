"""A PE's profile page: its layout, the recorder that writes it, and the reader that samples it from outside."""
