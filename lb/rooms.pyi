from charmlike.lb.loads import Integers

class Rooms:
    def __init__(self, hosts: Integers) -> None: ...
