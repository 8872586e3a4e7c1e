from charmlike.lb.loads import Floats, Loads

class Readings:
    now: Floats
    before: Floats
    expected: Floats
    jitter: float
    unrest: float
    drifting: bool
    complete: bool
    def __init__(self, loads: Loads) -> None: ...
