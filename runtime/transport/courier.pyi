from charmlike.runtime.transport.outbox import Outbox

class Courier:
    def __init__(self, outbox: Outbox) -> None: ...
