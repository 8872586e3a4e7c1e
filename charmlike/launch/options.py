"""The options that the runtime reads from a PE's `sys.argv`. Every PE imports this, so it imports next to nothing."""

from collections.abc import Iterable, Sequence

# Each option, and whether a value follows it.
RUNTIME_OPTIONS = {
    "+balancer": True,
    "+LBPeriod": True,
    "+LBDebug": True,
    "+LBOff": False,
    "+LBObjOnly": False,
    "+LBCommOff": False,
    "+LBSyncResume": False,
    "+restart": True,
    "+libcharm_interface": True,
}


class UsageError(ValueError):
    """The job cannot be started as it was asked for."""


def split_runtime_options(argv: Sequence[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Return the entry's arguments, and each option given (such as "+balancer") with its values in order."""
    arguments = list(argv[:1])
    options: dict[str, list[str]] = {}
    words = iter(argv[1:])
    for word in words:
        if word not in RUNTIME_OPTIONS:
            arguments.append(word)
            continue
        values = options.setdefault(word, [])
        if RUNTIME_OPTIONS[word]:
            value = next(words, None)
            if value is None:
                raise UsageError(f"{word} needs a value")
            values.append(value)
    return arguments, options


def with_restart(command: list[str], folder: str) -> list[str]:
    """The command with this checkpoint in place of any other."""
    given = {i for i, word in enumerate(command) if word == "+restart"}
    return [*(word for i, word in enumerate(command) if not {i, i - 1} & given), "+restart", folder]


def nearest(word: str, names: Iterable[str], likeness: float = 0.6) -> str | None:
    """The name that `word` is most likely a misspelling of, whatever its case and leading signs."""
    from difflib import get_close_matches

    bare = {name.lstrip("+-").lower(): name for name in names}
    matches = get_close_matches(word.lstrip("+-").lower(), bare, n=1, cutoff=likeness)
    return bare[matches[0]] if matches else None
