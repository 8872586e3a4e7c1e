"""The format: exact when whole, readable when cut short, and refused clearly when damaged."""

import json
import random
import struct
import tracemalloc

import lz4.block
import numpy as np
import pytest
from generated import contents, frames_of, job_of, recording_of
from hypothesis import given, settings
from hypothesis.extra.numpy import array_shapes, arrays

from charmlike import viz
from charmlike.viz import perfetto, wire
from charmlike.viz.frame import Frame, Names
from charmlike.viz.packing import pack, unpack

JOB = job_of(2, 2)
FRAMES = list(frames_of(JOB, 1200))
FRAMES[9].marks = [{"ms": 950, "pe": 1, "kind": "round", "facts": {"moves": 3}}]
RECORDING = recording_of(JOB, FRAMES)


def decoded(data, piece=1 << 30):
    decoder = wire.Decoder()
    return [frame for at in range(0, len(data), piece) for frame in decoder.feed(data[at : at + piece])], decoder


@settings(derandomize=True, deadline=None)
@given(arrays(np.int64, array_shapes(min_dims=2, max_dims=2, min_side=0, max_side=70)))
def test_any_table_is_packed_without_loss(table):
    data, columns = pack(table), table.shape[1]
    back, end = unpack(b"x" + data, 1, *table.shape, [-(2**63)] * columns, [2**63 - 1] * columns)
    assert (back.tolist(), end) == (table.tolist(), len(data) + 1)


@pytest.mark.parametrize("piece", [1, 7, 1 << 20])
def test_frames_come_back_the_same_in_pieces_of_any_size(piece):
    frames, decoder = decoded(RECORDING, piece)
    assert list(map(contents, frames)) == list(map(contents, FRAMES))
    assert (frames[9].marks, decoder.job, decoder.ended) == (FRAMES[9].marks, JOB, True)


def test_a_recording_cut_anywhere_opens_up_to_its_last_whole_frame(tmp_path):
    ends = [len(recording_of(JOB, FRAMES[:count])) - len(wire.ending()) for count in range(13)]
    for cut in [*range(ends[0], len(RECORDING), 97), *ends, *(end - 1 for end in ends[1:])]:
        (tmp_path / "cut").write_bytes(RECORDING[:cut])
        profile = viz.load(tmp_path / "cut")
        assert profile.seconds == sum(end <= cut for end in ends[1:]) / 10
        assert not profile.summary["complete"]


def test_every_flipped_byte_is_noticed():
    short = recording_of(JOB, FRAMES[:2])
    for at in range(len(short)):
        damaged = bytearray(short)
        damaged[at] ^= 1 << at % 8
        with pytest.raises(wire.ProfileError, match=r"damaged at byte|not a charmlike recording|format version"):
            decoded(bytes(damaged))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "ends before it says which job"),
        (b"print('hello')\n", "not a charmlike recording"),
        (wire.MAGIC + b"\x09", "format version 9; this charmlike reads 1"),
        (RECORDING + RECORDING[len(wire.MAGIC) + 1 :], "data after the end"),
    ],
    ids=["empty", "script", "version", "trailing"],
)
def test_what_is_no_recording_is_named(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(viz.ProfileError, match=f"cannot read .*file: .*{message}"):
        viz.load(tmp_path / "file")


def test_fuzzed_frames_with_right_checksums_are_refused_or_readable(tmp_path):
    chance, refused = random.Random(4), 0
    body = lz4.block.decompress(wire.Encoder().encode(FRAMES[9])[11:])
    tracemalloc.start()
    for _ in range(1500):
        fuzzed = bytearray(body)
        for _ in range(chance.choice([1, 1, 3, 20])):
            at = chance.randrange(chance.choice([61, 700, len(fuzzed)]))
            fuzzed[at : at + chance.choice([0, 1, 1, 1, 8])] = chance.choice([chance.randbytes(1), b"9", b"\xff", b""])
        (tmp_path / "file").write_bytes(wire.opening(JOB, 1e9) + wire._record(wire.FRAME, bytes(fuzzed)))
        try:
            profile = viz.load(tmp_path / "file")
        except viz.ProfileError:
            refused += 1
        else:
            json.dumps(profile.summary)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 1000 < refused < 1500
    assert peak < 100 << 20


def test_a_small_file_cannot_claim_much_memory(tmp_path):
    opening = wire.opening(JOB, 1e9)
    with pytest.raises(wire.ProfileError, match="too large"):
        decoded(opening + wire._record(wire.FRAME, struct.pack("<QQBI10I", 0, 1, 0, 0, *[1 << 30] * 10)))
    with pytest.raises(wire.ProfileError, match="damaged"):
        decoded(opening + wire._record(wire.FRAME, struct.pack("<QQBI10I", 0, 1, 0, 10**5, *[0] * 10) + b"[" * 10**5))
    years = Frame(Names(), 0, wire.MAX_MS, tables={"profile": np.array([[0, 5, 1000]])})
    (tmp_path / "file").write_bytes(recording_of(JOB, [years]))
    assert viz.load(tmp_path / "file").timeline.nbytes <= 128 << 20


def test_a_recording_with_no_frames_shows_as_empty(tmp_path):
    (tmp_path / "file").write_bytes(recording_of(JOB, []))
    profile = viz.load(tmp_path / "file")
    assert (profile.seconds, profile.utilization, profile.summary["findings"]) == (0, 0, [])
    assert "<svg" in profile._repr_svg_()
    assert list(perfetto.trace(profile))
