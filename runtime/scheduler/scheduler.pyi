from collections.abc import Callable

from charmlike.runtime.profile.recorder import Recorder
from charmlike.runtime.scheduler.mailbox import Mailbox
from charmlike.runtime.scheduler.message import Post
from charmlike.runtime.scheduler.tasks import Activation, Task, Timers
from charmlike.runtime.table import IdTable

class Scheduler:
    post: Post
    mailbox: Mailbox
    recorder: Recorder
    timers: Timers
    frozen: list[Task]
    pauses: int
    running: Activation | None
    suspended: IdTable[Activation]
    interrupted: Activation | None
    stopped: bool
    measuring: bool
    load: int
    longest_spin: float
    on_error: Callable[[BaseException, str | None], None]
    on_idle: Callable[[], None] | None
    def __init__(self, post: Post, crowded: bool) -> None: ...
    def run(self) -> None: ...
    def stop(self) -> None: ...
    def work(self) -> None: ...
    def pause(self) -> None: ...
    def resume(self) -> None: ...
    def block(self, action: str, begin: Callable[[Callable[[], None]], object]) -> None: ...
    def check_may_wait(self) -> None: ...
    def sleep(self, seconds: float) -> None: ...
    @property
    def is_own_thread(self) -> bool: ...
    @property
    def in_coroutine(self) -> bool: ...
