"""`charm.options`."""

from charmlike.runtime.errors import CharmlikeError, suggestion


class Settings:
    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(self, name):
            raise CharmlikeError(f"there is no option {name!r}{suggestion(name, dir(self))}")
        super().__setattr__(name, value)


class InteractiveOptions(Settings):
    verbose = 1
    broadcast_imports = True


class Options(Settings):
    """Set these before `charm.start`."""

    remote_exec = False
    message_memory: int | None = None  # bytes that a host's undelivered messages may take; by default half its memory
    interactive = InteractiveOptions()

    # Charm4py's, which change nothing here.
    quiet = False
    profiling = False
    pickle_protocol = -1
    local_msg_optim = False
    local_msg_buf_size = 50
    auto_flush_wait_queues = True
