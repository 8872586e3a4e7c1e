from mmap import mmap

KNOCK_PERIOD: float

class Progress:
    door: mmap
    calls: int
    def add(self, link: object) -> None: ...
    def remove(self, link: object) -> None: ...
    def finish(self) -> None: ...
