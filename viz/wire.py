"""The records that make a recording, feed a viewer and cross the overlay. See docs/recording-format.md."""

import json
import os
import struct
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any
from zlib import crc32

import lz4.block
import numpy as np

from charmlike.viz.frame import COARSEN, MAX_NAMES, SCHEMAS, TIMELESS, Frame, Names, Table
from charmlike.viz.job import JobInfo
from charmlike.viz.packing import pack, unpack

MAGIC = b"charmlike profile\n"
VERSION = 1
JOB, FRAME, END = b"J", b"F", b"E"
MAX_RECORD_BYTES = 64 << 20
MAX_CELLS = 8 << 20  # in a frame
MAX_PES = 1 << 20
MAX_MS = 1 << 38
GRAIN_BUCKETS = 1024

_LENGTH_AND_CHECKS = struct.Struct("<IHI")
_RANGE = struct.Struct(f"<QQBI{len(SCHEMAS)}I")  # start, end, log4 of the scale, bytes of JSON, rows of each table
_NAME_COLUMN = {table: schema.columns.index("name") for table, schema in SCHEMAS.items() if "name" in schema.columns}


class ProfileError(ValueError):
    """A recording or stream cannot be read, or a job cannot be reached."""


def _record(kind: bytes, body: bytes) -> bytes:
    payload: bytes = kind + lz4.block.compress(body)
    return _LENGTH_AND_CHECKS.pack(len(payload), _length_check(len(payload)), crc32(payload)) + payload


def _length_check(length: int) -> int:
    # Without it, a damaged length would pass for a recording that was cut short.
    return crc32(length.to_bytes(4, "little")) & 0xFFFF


def opening(job: JobInfo, started: float) -> bytes:
    return MAGIC + bytes([VERSION]) + _record(JOB, json.dumps(asdict(job) | {"started": started}).encode())


def ending() -> bytes:
    return _record(END, b"")


def _renamed(table: Table, column: int, ids: Table) -> Table:
    renamed = table.copy()
    renamed[:, column] = ids[table[:, column]]
    return renamed


class Encoder:
    """Writes the frames of one stream. Each name is sent once."""

    def __init__(self) -> None:
        self._names_sent = len(Names())

    def encode(self, frame: Frame) -> bytes:
        extras = {"names": frame.names[self._names_sent :], "marks": frame.marks, "windows": frame.windows}
        self._names_sent = len(frame.names)
        extras = {key: value for key, value in extras.items() if value}
        text = json.dumps(extras, separators=(",", ":")).encode() if extras else b""
        tables = [frame.tables.get(name, ()) for name in SCHEMAS]
        head = _RANGE.pack(frame.start, frame.end, frame.scale.bit_length() // 2, len(text), *map(len, tables))
        packed = [pack(frame.tables[name]) for name in SCHEMAS if name in frame.tables]
        return _record(FRAME, b"".join([head, text, *packed]))


class Decoder:
    """Reads one stream, in pieces of any size, and trusts nothing in it.

    Given `job`, it reads bare frames that have no opening before them.
    """

    def __init__(self, names: Names | None = None, job: JobInfo | None = None) -> None:
        self.names = Names() if names is None else names
        self.started = 0.0  # Unix time
        self.ended = False
        self.offset = 0  # of the first byte not yet understood
        self._job = job
        self._buffer = bytearray()
        self._wants_magic = job is None
        self._ids = list(range(len(Names())))  # ours, by the stream's
        self._same_ids = True

    @property
    def opened(self) -> bool:
        return self._job is not None

    @property
    def job(self) -> JobInfo:
        if self._job is None:
            raise ProfileError("it ends before it says which job it is of")
        return self._job

    def feed(self, data: bytes) -> Iterator[Frame]:
        """The frames that `data` completes."""
        buffer = self._buffer
        buffer += data
        if self._wants_magic:
            if not MAGIC.startswith(buffer[: len(MAGIC)]):
                raise ProfileError("it is not a charmlike recording")
            if len(buffer) <= len(MAGIC):
                return
            if buffer[len(MAGIC)] != VERSION:
                raise ProfileError(f"it has format version {buffer[len(MAGIC)]}; this charmlike reads {VERSION}")
            self._wants_magic = False
            self._consume(len(MAGIC) + 1)
        while len(buffer) >= _LENGTH_AND_CHECKS.size:
            length, length_check, check = _LENGTH_AND_CHECKS.unpack_from(buffer)
            size = _LENGTH_AND_CHECKS.size + length
            try:
                _require(length_check == _length_check(length) and length <= MAX_RECORD_BYTES, "a wrong record length")
                if len(buffer) < size:
                    return
                payload = bytes(buffer[_LENGTH_AND_CHECKS.size : size])
                _require(crc32(payload) == check, "a wrong checksum")
                frame = self._read_record(payload)
            except (ValueError, struct.error, RecursionError, lz4.block.LZ4BlockError) as error:
                raise ProfileError(f"it is damaged at byte {self.offset}: {error}") from None
            self._consume(size)
            if frame is not None:
                yield frame

    def _consume(self, size: int) -> None:
        del self._buffer[:size]
        self.offset += size

    def _read_record(self, payload: bytes) -> Frame | None:
        _require(not self.ended, "data after the end")
        _require(int.from_bytes(payload[1:5], "little") <= MAX_RECORD_BYTES, "a record that is too large")
        kind, body = payload[:1], lz4.block.decompress(payload[1:])
        _require(kind in ((FRAME, END) if self.opened else (JOB,)), "a record out of place")
        if kind == FRAME:
            return self._read_frame(body)
        if kind == JOB:
            self._read_job(json.loads(body))
        self.ended = kind == END
        return None

    def _read_job(self, facts: Any) -> None:
        shape = {"id": str, "command": [str], "hosts": [[int]], "cores": int, "started": float}
        _require(_fits(facts, shape), "a wrong description of the job")
        job = JobInfo(facts["id"], facts["command"], tuple(map(tuple, facts["hosts"])), facts["cores"])
        _require(0 < job.pes <= MAX_PES and job.cores > 0 and 0 <= facts["started"] < 1e11, "an impossible job")
        self._job, self.started = job, facts["started"]

    def _read_frame(self, body: bytes) -> Frame:
        start, end, log_scale, text_bytes, *counts = _RANGE.unpack_from(body)
        frame = Frame(self.names, start, end, COARSEN**log_scale)
        _require(start <= end <= MAX_MS and frame.scale <= TIMELESS, "an impossible range of time")
        widths = [len(schema.columns) for schema in SCHEMAS.values()]
        _require(sum(map(int.__mul__, counts, widths)) <= MAX_CELLS, "a frame that is too large")
        offset = _RANGE.size + text_bytes
        if text_bytes:
            self._read_extras(frame, json.loads(body[_RANGE.size : offset]))
        for name, count, width in zip(SCHEMAS, counts, widths, strict=True):
            if count:
                table, offset = unpack(body, offset, count, width, *self._limits(frame, name))
                if name in _NAME_COLUMN and not self._same_ids:
                    table = _renamed(table, _NAME_COLUMN[name], np.array(self._ids))
                frame.tables[name] = table
        _require(offset == len(body), "a frame of the wrong length")
        return frame

    def _read_extras(self, frame: Frame, extras: Any) -> None:
        _require(isinstance(extras, dict), "wrong extras")
        extras = {"names": [], "marks": [], "windows": {}} | extras
        mark = {"ms": int, "pe": int, "kind": str, "facts": dict}
        _require(_fits(extras, {"names": [str], "marks": [mark], "windows": dict}), "wrong names or marks")
        _require(all(0 <= mark["ms"] <= MAX_MS for mark in extras["marks"]), "a mark at an impossible time")
        _require(_fits(list(extras["windows"].values()), [dict]), "wrong filter states")
        _require(len(self._ids) + len(extras["names"]) <= MAX_NAMES, "too many names")
        self._ids += map(self.names.id, extras["names"])
        self._same_ids = self._ids == list(range(len(self._ids)))
        frame.marks = extras["marks"]
        frame.windows = {int(second): states for second, states in extras["windows"].items()}

    def _limits(self, frame: Frame, table: str) -> tuple[list[int], list[int]]:
        """The least and greatest value of each column."""
        job = self.job
        slot_ms = job.slot_ms.get(table, 1) * frame.scale
        amount, anything = (0, 1 << 60), (-1 << 63, (1 << 63) - 1)
        limits = {
            "name": (0, len(self._ids) - 1),
            "slot": (frame.start // slot_ms, max(frame.end - 1, frame.start) // slot_ms),
            "row": (0, job.rows - 1),
            "pe": (0, job.pes - 1),
            "bucket": (0, GRAIN_BUCKETS - 1),
            "samples": (1, 1 << 60),
            **dict.fromkeys(("source", "target"), (0, job.traffic_rows - 1)),
            **dict.fromkeys(("queued", "kibibytes", "sum", "least", "greatest"), anything),
        }
        ranges = [limits.get(column, amount) for column in SCHEMAS[table].columns]
        return [least for least, _ in ranges], [greatest for _, greatest in ranges]


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _fits(value: Any, shape: Any) -> bool:
    if isinstance(shape, list):
        return isinstance(value, list) and all(_fits(item, shape[0]) for item in value)
    if isinstance(shape, dict):
        return isinstance(value, dict) and all(key in value and _fits(value[key], shape[key]) for key in shape)
    return isinstance(value, shape)


def read_recording(path: str | os.PathLike[str], decoder: Decoder) -> Iterator[Frame]:
    """Every whole frame of a file. Afterwards `decoder.ended` says whether the recording was finished."""
    try:
        with open(path, "rb") as file:
            while data := file.read(1 << 16):
                yield from decoder.feed(data)
        _ = decoder.job
    except ProfileError as error:
        raise ProfileError(f"cannot read {os.fspath(path)}: {error}") from None
