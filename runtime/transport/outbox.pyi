from charmlike.runtime.transport.wire import Wire

class Outbox:
    def __init__(self, wire: Wire) -> None: ...
