"""The screens of `report`, `top` and `ps`. Users' text goes in as Text, never as markup."""

import shlex
from collections.abc import Iterable, Iterator
from typing import Any

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from charmlike.viz.digest import Digest
from charmlike.viz.units import count, duration, printable, size

BAR = 20


def table(headings: str, rows: Iterable[Iterable[str | Text]]) -> Table:
    """`headings` are separated by bars. One that starts with < heads text, the others numbers."""
    made = Table(box=None, header_style="bold", pad_edge=False)
    for heading in headings.split("|"):
        text = heading.startswith("<")
        made.add_column(heading.lstrip("<"), justify="left" if text else "right", no_wrap=not text, overflow="fold")
    for row in rows:
        made.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    return made


def _heading(summary: dict[str, Any]) -> Iterator[RenderableType]:
    state = f"job {summary['job']}" if summary["live"] else "ended" if summary["complete"] else "cut short"
    facts = f"{count(summary['pes'], 'PE')}, {duration(summary['seconds'])}, {summary['utilization']:.0%} busy, {state}"
    yield Text.assemble((printable(shlex.join(summary["command"])), "bold"), "  ", printable(facts))
    for finding in summary["findings"]:
        style = "bold green" if finding["kind"] in ("healthy", "mended") else "bold yellow"
        yield Text.assemble("\n", (finding["title"] + ": ", style), printable(finding["evidence"]))
        yield Padding.indent(Text(printable(finding["advice"]), "dim"), 2)


def _methods(digest: Digest, methods: list[dict[str, Any]]) -> Table:
    totals = digest.totals()
    rows: list[list[str | Text]] = [
        [
            Text(printable(method["name"]), digest.colours.get(digest.names.id(method["name"]), "")),
            f"{method['calls']:,}",
            duration(method["seconds"]),
            f"{method['share']:.1%}",
            *(duration(method[key]) if method[key] else "" for key in ("median", "p99")),
        ]
        for method in methods
    ]
    for name in ("overhead", "idle", "unknown"):
        number = digest.names.id(name)
        if totals.by_activity[number] or name != "unknown":
            rows.append([name, "", duration(totals.by_activity[number]), f"{totals.shares[number]:.1%}"])
    return table("<Method|Calls|Total|Share|Median|99th pct", rows)


def _bar(share: float) -> Text:
    filled = round(share * BAR)
    return Text.assemble(("█" * filled, "blue"), ("·" * (BAR - filled), "dim"))


def _extremes(busy: list[float], room: int) -> list[int]:
    """Every row, or if there is no room, the most and the least busy."""
    ranked = sorted(range(len(busy)), key=busy.__getitem__)
    return sorted(ranked if len(ranked) <= room else ranked[: room // 2] + ranked[room // 2 - room :])


def _balance(summary: dict[str, Any], most: int) -> Iterator[RenderableType]:
    if chares := summary["chares"][:most]:
        rows = ([chare["name"], str(chare["pe"]), f"{chare['share']:.1%}"] for chare in chares)
        yield table(f"<Heaviest chares, last {duration(summary['chares_seconds'])}|PE|Of its time", rows)
    if whole := summary["balancing"]:
        moves = f"{count(whole['moves'], 'move')} in {duration(whole['seconds'])}"
        heading = Text(printable(f"{count(whole['rounds'], 'round')} of {whole['strategy']} made {moves}"))
        shown = {one["round"]: one for one in [whole["best"], *whole["moving"][2 - most :], whole["latest"]] if one}
        rows = (
            [
                f"{number:,}",
                duration(one["at"]),
                *(f"{one[key]:.2f}x" for key in ("before", "after")),
                f"{one['moves']:,}",
                duration(one["seconds"]),
            ]
            for number, one in sorted(shown.items())
        )
        yield Group(heading, table("Round|At|Before|After|Moves|Cost", rows))
    if summary["checkpoints"]:
        at, folder, seconds = summary["checkpoints"][-1].values()
        yield Text(printable(f"The last checkpoint, at {duration(at)}, took {duration(seconds)}: {folder}"))


def _own_figures(summary: dict[str, Any]) -> Iterator[RenderableType]:
    if phases := summary["phases"].items():
        yield table("<Phase|Calls|Total", ([name, f"{p['calls']:,}", duration(p["seconds"])] for name, p in phases))
    if counters := summary["counters"].items():
        yield table("<Counter|Last", ([name, "not finite" if x is None else f"{x:.6g}"] for name, x in counters))


def _spaced(*parts: RenderableType) -> Iterator[RenderableType]:
    return (Padding(part, (1, 0, 0, 0), expand=False) for part in parts)


def report(digest: Digest) -> Group:
    summary, totals = digest.summary(), digest.totals()
    busy = totals.busy.tolist()
    rows: Iterable[list[str | Text]] = (
        [
            digest.job.label(row),
            _bar(busy[row]),
            f"{busy[row]:.1%}",
            *(duration(summary["per_pe"][row][name]) for name in ("overhead", "idle")),
            size(summary["memory"][row] / len(digest.job.pes_of(row))),
        ]
        for row in _extremes(busy, 32)
    )
    pes = table("<PE|<|Busy|Overhead|Idle|Memory", rows)
    pes.caption = "The 16 most and 16 least busy" if len(busy) > 32 else None
    messages, nbytes = totals.traffic.sum(axis=(1, 2)).tolist()
    cost = f"{count(messages, 'message')}, {size(nbytes)}. Agents used {summary['monitor']['cores']:.1%} of a core."
    return Group(
        *_heading(summary),
        *_spaced(_methods(digest, summary["methods"]), pes, *_balance(summary, 8), *_own_figures(summary), cost),
    )


def top(digest: Digest, height: int | None) -> Group:
    """With a `height`, as much as fits in that many lines."""
    summary, job = digest.summary(), digest.job
    busy = summary["recent"]["busy"]
    methods = summary["methods"][: 6 if height else 20]
    below = len(methods) + 5 * bool(summary["chares"]) + 6 * bool(summary["balancing"])
    room = max(height - 3 * len(summary["findings"]) - below - 10, 4) if height else len(busy)
    running = sorted(summary["running"], key=lambda each: each["seconds"])
    longest = {each["pe"] // job.pes_per_row: each for each in running}
    rows = []
    for row in _extremes(busy, room):
        cells: list[str | Text] = [job.label(row), _bar(busy[row]), f"{busy[row]:.0%}"]
        cells += [f"{summary['queued'][row]:,}", size(summary["memory"][row] / len(job.pes_of(row)))]
        if now := longest.get(row):
            cells += [duration(now["seconds"]) if now["seconds"] else "<1 ms", now["activity"]]
        rows.append(cells)
    pes = table(f"<PE|<|Busy|Queue|Memory|For|<{'Right now' if digest.live else 'At the end'}", rows)
    pes.caption = f"The most and least busy of {len(busy)}" if len(busy) > room else None
    return Group(
        *_heading(summary),
        *_spaced(pes, _methods(digest, methods), *_balance(summary, 3 if height else 8), *_own_figures(summary)),
    )
