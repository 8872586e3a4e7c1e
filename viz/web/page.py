"""The viewer's page, and the messages that feed it. Live or saved, it is one document that loads nothing else."""

import gzip
import json
import secrets
from base64 import b64encode
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from charmlike.viz.digest import Digest, finite, strict
from charmlike.viz.frame import Frame

STATIC = files("charmlike.viz.web") / "static"


def document(data: str = "") -> str:
    """An import map lets the modules stay plain files with no bundler."""
    modules = {
        f"viewer/{file.name}": "data:text/javascript;base64,"
        + b64encode(file.read_bytes() + f"//# sourceURL={file.name}".encode()).decode()
        for file in STATIC.iterdir()
        if file.name.endswith(".js")
    }
    return Template((STATIC / "index.html").read_text("utf-8")).substitute(
        nonce=secrets.token_urlsafe(),
        style=(STATIC / "style.css").read_text("utf-8"),
        imports=json.dumps({"imports": modules}),
        data=data,
    )


def standalone(digest: Digest) -> str:
    text = Messages(digest).next(digest.history.frames(), digest.summary() | {"live": False, "snapshot": digest.live})
    return document(b64encode(gzip.compress(text.encode(), 3)).decode())


class Messages:
    """The JSON for one page. What does not change is sent once."""

    def __init__(self, digest: Digest) -> None:
        self._digest = digest
        self._known: tuple[int, int] | None = None

    def next(self, frames: Iterable[Frame], summary: dict[str, Any] | None) -> str:
        digest, job = self._digest, self._digest.job
        message: dict[str, Any] = {"frames": [_drawn(frame) for frame in frames], "running": digest.running()}
        if self._known is None:
            message["job"] = {
                "pes": job.pes,
                "rows": job.rows,
                "pesPerRow": job.pes_per_row,
                "rowSlot": job.slot_ms["rows"],
            }
        if self._known != (len(digest.names), len(digest.colours)):
            self._known = (len(digest.names), len(digest.colours))
            message |= {"names": digest.names, "colours": digest.colours}
        if summary is not None:
            unused = ("per_pe", "running", "marks")
            message["summary"] = {key: value for key, value in summary.items() if key not in unused}
        return json.dumps(message, separators=(",", ":"))


def _drawn(frame: Frame) -> dict[str, Any]:
    drawn: dict[str, Any] = {"start": frame.start, "end": frame.end, "scale": frame.scale}
    for name in ("profile", "rows", "phases"):
        if name in frame.tables:
            drawn[name] = frame.tables[name].ravel().tolist()
    if "counters" in frame.tables:
        table = frame.tables["counters"]
        values = table[:, 3:].copy().view(np.float64)
        values[:, 0] /= table[:, 2]
        drawn["counters"] = [
            cell
            for keys, row in zip(table[:, :2].tolist(), values.tolist(), strict=True)
            for cell in (*keys, *map(finite, row))
        ]
    if frame.marks:
        drawn["marks"] = strict(frame.marks)
    if frame.windows:
        drawn["outliers"] = strict({second: states.get("outliers") for second, states in frame.windows.items()})
    return drawn
