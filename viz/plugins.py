"""Users' filters and sinks, named in the environment. Whatever they do wrong, the job goes on."""

import os
import pkgutil
import sys
from typing import Any

FAILURES = (Exception, SystemExit)  # a plug-in that calls sys.exit would end the agent, and so the job


def warn(message: str) -> None:
    print(f"charmlike: {message}", file=sys.stderr, flush=True)


def create(variable: str, *args: object) -> list[Any]:
    """Call each `module:name` in a comma-separated environment variable."""
    plugins = []
    for path in os.environ.get(variable, "").replace(",", " ").split():
        try:
            plugins.append(pkgutil.resolve_name(path)(*args))
        except FAILURES as error:
            warn(f"{variable} names {path}, which could not be started: {error!r}")
    return plugins
