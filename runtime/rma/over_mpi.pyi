from charmlike.runtime.rma.link import Carrier
from charmlike.runtime.scheduler.services import Services

class MpiCarrier(Carrier):
    def __init__(self, services: Services) -> None: ...
