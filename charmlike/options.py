"""`charm.options`."""

from numbers import Real

from charmlike.runtime.errors import CharmlikeError, suggestion


class FixedNames:
    def __setattr__(self, name: str, value: object) -> None:
        if not hasattr(self, name):
            raise CharmlikeError(f"there is no option {name!r}{suggestion(name, dir(self))}")
        super().__setattr__(name, value)


class InteractiveOptions(FixedNames):
    verbose = 1
    broadcast_imports = True


class Options(FixedNames):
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

    def __setattr__(self, name: str, value: object) -> None:
        is_size = isinstance(value, Real) and 0 <= float(value) < 2**63
        if name == "message_memory" and not (value is None or is_size):
            raise CharmlikeError(f"message_memory must be a number of bytes, such as 2**30, not {value!r:.80}")
        super().__setattr__(name, value)
