from collections.abc import Callable

from charmlike.runtime.codec.codec import Codec
from charmlike.runtime.codec.reader import Reader
from charmlike.runtime.codec.writer import Encodable
from charmlike.runtime.profile.recorder import Recorder
from charmlike.runtime.transport.base import Transport

class Loan(Encodable):
    @property
    def id(self) -> int: ...

class Ledger: ...

class Message(Reader):
    def keep(self) -> Message: ...

class Post:
    transport: Transport
    codec: Codec
    pe: int
    pes: int
    sent: int
    serial: int
    turn_holder: int
    gate: Callable[[], None] | None
    def __init__(self, transport: Transport, recorder: Recorder) -> None: ...
    def new_id(self) -> int: ...
