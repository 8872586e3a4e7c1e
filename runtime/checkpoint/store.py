"""A checkpoint on disk. docs/checkpoints.md describes the format.

Each PE writes a file into a new sub-folder. Renaming the manifest then replaces the old checkpoint in one step.
"""

import os
import pickle
import re
import shutil
import zlib
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import lz4.frame

from charmlike.runtime.errors import CharmlikeError

VERSION = 1
MANIFEST = "manifest"
HEADING = re.compile(rb"charmlike checkpoint (\d+) ([0-9a-f]{8})\n")
SUB_FOLDER = re.compile(r"charmlike-[0-9a-f]{16}")
CHUNK_BYTES = 1 << 20

Topic = tuple[Any, ...]  # a word for the kind of record, and what the records have in common


class Chunk(NamedTuple):
    """Some records, compressed together."""

    topic: Topic
    pe: int
    offset: int
    size: int
    checksum: int
    keys: bytes  # 64 bits each, as are the lengths
    lengths: bytes

    def key_list(self) -> list[int]:
        return array("Q", self.keys).tolist()


class Manifest(NamedTuple):
    sub_folder: str
    pes: int
    serial: int  # above that of every id in the job
    chunks: list[Chunk]


def begin(folder: Path) -> Path:
    """Make the sub-folder for a new checkpoint."""
    folder.mkdir(parents=True, exist_ok=True)
    foreign = sorted(name for name in os.listdir(folder) if not SUB_FOLDER.fullmatch(name))
    if foreign and not is_manifest(folder / MANIFEST):
        raise CharmlikeError(f"the folder holds something other than a checkpoint ({foreign[0]})")
    sub_folder = folder / f"charmlike-{os.urandom(8).hex()}"
    sub_folder.mkdir()
    return sub_folder


def is_manifest(path: Path) -> bool:
    with suppress(FileNotFoundError, IsADirectoryError), path.open("rb") as file:
        return bool(HEADING.match(file.read(64)))
    return False


def write(sub_folder: Path, pe: int, records: Iterable[tuple[Topic, int, bytes]]) -> list[Chunk]:
    chunks = []
    with (sub_folder / f"pe-{pe}").open("xb") as file:
        for topic, keys, parts in batches(records):
            data = lz4.frame.compress(b"".join(parts), block_size=lz4.frame.BLOCKSIZE_MAX1MB)
            lengths = array("Q", map(len, parts)).tobytes()
            chunks.append(Chunk(topic, pe, file.tell(), len(data), zlib.crc32(data), keys.tobytes(), lengths))
            file.write(data)
        file.flush()
        os.fsync(file.fileno())
    return chunks


def batches(records: Iterable[tuple[Topic, int, bytes]]) -> Iterator[tuple[Topic, "array[int]", list[bytes]]]:
    batch: tuple[Topic, array[int], list[bytes]] | None = None
    size = 0
    for topic, key, data in records:
        if batch is None or topic != batch[0] or size + len(data) > CHUNK_BYTES:
            if batch is not None:
                yield batch
            batch, size = (topic, array("Q"), []), 0
        batch[1].append(key)
        batch[2].append(data)
        size += len(data)
    if batch is not None:
        yield batch


def commit(sub_folder: Path, pes: int, serial: int, chunks: Iterable[Iterable[Any]]) -> None:
    body = lz4.frame.compress(pickle.dumps((sub_folder.name, pes, serial, list(map(tuple, chunks))), 5))
    with (sub_folder / MANIFEST).open("xb") as file:
        file.write(b"charmlike checkpoint %d %08x\n%s" % (VERSION, zlib.crc32(body), body))
        file.flush()
        os.fsync(file.fileno())
    sync_folder(sub_folder)
    (sub_folder / MANIFEST).replace(sub_folder.parent / MANIFEST)


def discard_others(sub_folder: Path) -> None:
    sync_folder(sub_folder.parent)  # the new manifest must be on disk before the old files go
    for other in sub_folder.parent.iterdir():
        if other != sub_folder and SUB_FOLDER.fullmatch(other.name):
            discard(other)


def discard(sub_folder: Path) -> None:
    shutil.rmtree(sub_folder, ignore_errors=True)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise CharmlikeError(f"there is no checkpoint: {path} is missing")
    data = path.read_bytes()
    heading = HEADING.match(data)
    if heading and int(heading[1]) != VERSION:
        raise CharmlikeError(f"{path} is in format {int(heading[1])}, and this charmlike reads format {VERSION}")
    if not heading or zlib.crc32(data[heading.end() :]) != int(heading[2], 16):
        raise CharmlikeError(f"{path} is damaged")
    sub_folder, pes, serial, chunks = pickle.loads(lz4.frame.decompress(data[heading.end() :]))
    return Manifest(sub_folder, pes, serial, [Chunk(*chunk) for chunk in chunks])


def read(folder: Path, manifest: Manifest, chunk: Chunk) -> Iterator[tuple[int, memoryview]]:
    """Each record, with its key."""
    path = folder / manifest.sub_folder / f"pe-{chunk.pe}"
    with path.open("rb") as file:
        file.seek(chunk.offset)
        data = file.read(chunk.size)
    if len(data) != chunk.size or zlib.crc32(data) != chunk.checksum:
        raise CharmlikeError(f"{path} is damaged")
    whole = memoryview(lz4.frame.decompress(data))
    lengths = array("Q", chunk.lengths)
    for key, end, length in zip(chunk.key_list(), accumulate(lengths), lengths, strict=True):
        yield key, whole[end - length : end]
