"""A profile as a Perfetto trace: TracePacket messages, of which only a few fields are needed."""

import json
import struct
from collections.abc import Iterator
from itertools import count

import numpy as np

from charmlike.viz.period import Floats
from charmlike.viz.profile import Profile

# Field numbers in Perfetto's schema.
PACKET = 1
TIMESTAMP, SEQUENCE, EVENT, TRACK = 8, 10, 11, 60
UUID, TRACK_NAME, PARENT, IS_COUNTER = 1, 2, 5, 8
ANNOTATION, TYPE, ON_TRACK, EVENT_NAME, VALUE = 4, 9, 11, 23, 44
ANNOTATION_NAME, ANNOTATION_TEXT = 10, 6
BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number > 127:
        digits.append(number & 127 | 128)
        number >>= 7
    return bytes([*digits, number])


def _field(number: int, value: float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode(errors="replace") if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _track(uuid: int, name: str, parent: int = 0, *, counter: bool = False) -> bytes:
    fields = _field(UUID, uuid) + _field(TRACK_NAME, name)
    fields += (_field(PARENT, parent) if parent else b"") + (_field(IS_COUNTER, b"") if counter else b"")
    return _field(PACKET, _field(TRACK, fields))


def _event(track: int, seconds: float, kind: int, fields: bytes = b"") -> bytes:
    event = _field(TYPE, kind) + _field(ON_TRACK, track) + fields
    return _field(PACKET, _field(TIMESTAMP, round(seconds * 1e9)) + _field(SEQUENCE, 1) + _field(EVENT, event))


def _changes(times: Floats, values: Floats) -> Iterator[tuple[float, float]]:
    changed = np.append(True, values[1:] != values[:-1])
    return zip(times[changed].tolist(), values[changed].tolist(), strict=True)


def trace(profile: Profile) -> Iterator[bytes]:
    """A profile holds bins, not single calls: methods and PEs become counter tracks, and phases slices."""
    uuids, end = count(1), profile.start + profile.seconds
    pe_times = profile.start + profile.pe_bin_seconds * np.arange(profile.pe_timeline.shape[1], dtype=np.float64)
    groups = {
        "Share of all PEs' time (%)": {
            name: (profile.times, (100 * shares).round(4))
            for name, shares in zip(profile.activities, profile.timeline.T, strict=True)
        },
        "Busy (%)": {
            profile.job.label(row): (pe_times, (100 * busy).round(4)) for row, busy in enumerate(profile.pe_timeline)
        },
        "Counters": {name: (series[:, 0], series[:, 1]) for name, series in profile.counters.items()},
    }
    for title, tracks in groups.items():
        if tracks:
            yield _track(group := next(uuids), title)
        for name, (times, values) in tracks.items():
            yield _track(track := next(uuids), name, group, counter=True)
            for seconds, value in [*_changes(times, values), (end, float(values[-1]))]:
                yield _event(track, seconds, COUNTER, _field(VALUE, value))
    for name, shares in profile.phases.items():
        yield _track(track := next(uuids), f"Phase {name}")
        inside = np.concatenate([[False], shares > 1e-9, [False]])
        for begin, finish in np.flatnonzero(inside[1:] != inside[:-1]).reshape(-1, 2).tolist():
            yield _event(track, profile.start + begin * profile.bin_seconds, BEGIN, _field(EVENT_NAME, name))
            yield _event(track, profile.start + finish * profile.bin_seconds, END)
    if profile.marks:
        yield _track(track := next(uuids), "Marks")
    for mark in profile.marks:
        facts = (_field(ANNOTATION_NAME, k) + _field(ANNOTATION_TEXT, json.dumps(v)) for k, v in mark["facts"].items())
        fields = _field(EVENT_NAME, mark["kind"]) + b"".join(_field(ANNOTATION, fact) for fact in facts)
        yield _event(track, mark["ms"] / 1000, INSTANT, fields)
