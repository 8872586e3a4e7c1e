from charmlike.runtime.scheduler.services import Services

TRANSFERS: str

class Meter:
    def __init__(self, services: Services) -> None: ...
    def publish(self) -> None: ...
