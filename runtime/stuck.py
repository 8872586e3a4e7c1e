"""The report of who waits for what, put together from the PEs' snapshots."""

import linecache
import sysconfig
from collections import Counter
from typing import Any

MOST_FINDINGS = 12
MOST_FRAMES = 3
MOST_NAMES = 6
LIBRARIES = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))


def describe(snapshots: list[dict[str, Any]]) -> str:
    """Empty if nothing runs or waits."""
    groups: dict[str, dict[str, Any]] = {}
    teams: dict[int, list[dict[str, Any]]] = {}
    for snapshot in sorted(snapshots, key=lambda snapshot: snapshot["pe"]):
        for finding in snapshot["findings"]:
            group = groups.setdefault(finding["key"], finding | {"pe": snapshot["pe"], "count": 0})
            group["count"] += finding["count"]
        for team in snapshot["teams"]:
            teams.setdefault(team["id"], []).append(team)
    entries = [*filter(None, map(describe_reduction, teams.values())), *map(describe_group, groups.values())]
    if len(entries) > MOST_FINDINGS:
        entries[MOST_FINDINGS:] = [f"  and {len(entries) - MOST_FINDINGS} more"]
    return "\n".join(entries)


def describe_group(group: dict[str, Any]) -> str:
    others = f" (and {group['count'] - 1:,} more like it)" if group["count"] > 1 else ""
    lines = [f"  {group['who']} on PE {group['pe']} {group['what']}{others}"]
    for filename, number, function in telling_frames(group["frames"]):
        lines.append(f'    File "{filename}", line {number}' + (f", in {function}" if function else ""))
        if source := linecache.getline(filename, number).strip():
            lines.append(f"      {source}")
    return "\n".join(lines)


def telling_frames(frames: list[tuple[str, int, str]]) -> list[tuple[str, int, str]]:
    """The innermost that are the program's own, and the very innermost if that is a library's."""
    own = [frame for frame in frames[:-1] if not frame[0].startswith(LIBRARIES)]
    return own[1 - MOST_FRAMES :] + frames[-1:]


def describe_reduction(parts: list[dict[str, Any]]) -> str:
    members: Counter[int] = sum((Counter(part["members"]) for part in parts), Counter())
    if not members or not any(part["open"] for part in parts):
        return ""
    fewest = min(members)
    missing, size = members[fewest], members.total()
    names = [name for part in parts if min(part["members"], default=None) == fewest for name in part["slowest"]]
    listed = ", ".join(names[:MOST_NAMES]) + (f" and {missing - MOST_NAMES:,} more" if missing > MOST_NAMES else "")
    if parts[0]["name"] is None:
        return f"  AtSync: {size - missing:,} of {size:,} elements called it; missing are {listed}" if names else ""
    return (
        f"  reduction number {fewest + 1} over {parts[0]['name']}: "
        f"{size - missing:,} of {size:,} members contributed; missing are {listed}"
    )
