"""Other PEs start when the entry first suspends or returns, and by then have its `readonlies`."""

from charmlike.runtime.scheduler.services import Services


class Opening:
    def __init__(self, services: Services, readonlies: object) -> None:
        self.services = services
        self.scheduler = services.scheduler
        self.readonlies = readonlies
        self.listening = False
        self.started = False
        services.listen(self.receive)

    def wait(self) -> None:
        """On the other PEs. Even unpickling and placing elements may need the values, so no message is handled."""
        self.scheduler.pause()
        while not self.listening and not self.scheduler.stopped:
            self.scheduler.mailbox.wait()

    def release(self, start: bool = True) -> None:
        """Without `start` the other PEs only handle messages, which is enough for them to join a cut."""
        if not self.started and self.services.pe == 0:
            self.started = start
            self.services.tell(range(1, self.services.pes), self.receive, self.values(), start, quiet=True)

    def values(self) -> dict[str, object]:
        values = vars(self.readonlies)
        return {name: values[name] for name in values if not name.startswith("_") and not name.endswith("_")}

    def receive(self, values: dict[str, object], start: bool) -> None:
        vars(self.readonlies).update(values)
        self.listening = True
        if start:
            self.scheduler.resume()
