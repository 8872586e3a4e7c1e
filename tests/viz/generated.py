"""Profiles of an imagined stencil code, for jobs that are larger than this machine."""

import json

import numpy as np

from charmlike.viz import wire
from charmlike.viz.filters import Filters
from charmlike.viz.frame import IDLE, OVERHEAD, SCHEMAS, Frame, Names, worth_showing
from charmlike.viz.job import TICK_MS, WINDOW_MS, JobInfo
from charmlike.viz.tables import Accumulator

METHODS = ["Block.compute", "Block.ghosts", "Solver.reduce"]


def job_of(pes, per_host, job_id="1"):
    hosts = tuple(tuple(range(first, min(first + per_host, pes))) for first in range(0, pes, per_host))
    return JobInfo(job_id, ["stencil.py"], hosts, per_host)


def table(name, *columns):
    rows = Accumulator(SCHEMAS[name].rules if name in SCHEMAS else name)
    rows.extend(np.stack([column.ravel() for column in np.broadcast_arrays(*columns)], axis=1))
    return rows.take()


def odd_pe(job):
    """The PE that is always busy."""
    return job.pes * 5 // 7


class Generated:
    """A Monitor's source. The load has a hump that drifts across the PEs, and every bin is noisy."""

    def __init__(self, job, pages, names, filters, origin):
        self.job, self.names, self.filters, self.origin = job, names, filters, origin
        self.pes = np.array(sorted(pages))
        self.ids = np.array([*map(names.id, METHODS), OVERHEAD, IDLE])
        self.random = np.random.default_rng(self.pes[0])
        self.window = Accumulator("kk+")
        self.end = 0

    def running(self, pe):
        return None

    def read(self, until, *, latest=True, last=False):
        job, pes, ids = self.job, self.pes, self.ids
        bins = np.arange(self.end, until)
        hump = np.exp(-(((pes / job.pes - 0.5 - 0.3 * np.sin(until / 5000)) / 0.15) ** 2))
        load = (0.35 + 0.45 * hump)[:, None] * (0.85 + 0.15 * np.cos(bins / 170))
        load[pes == odd_pe(job)] = 0.9
        noise = self.random.random((4, len(pes), len(bins)))
        busy = np.array([load * (950 + 50 * noise[0]), 30 + 30 * noise[1], 20 * noise[2], 8 + 8 * noise[3]], np.int64)
        micros = np.concatenate([busy, 1000 - busy.sum(axis=0, keepdims=True)])
        slots, firsts = np.unique(bins // job.slot_ms["rows"], return_index=True)
        by_slot = np.add.reduceat(micros, firsts, axis=2)
        slot, row, cell = (until - 1) // TICK_MS, pes // job.pes_per_row, job.pes_per_traffic_row
        neighbours = (pes + np.array([[-1], [1], [-(job.pes // 8)], [job.pes // 8]])) % job.pes
        frame = Frame(self.names, self.end, until)
        frame.tables = {
            "profile": table("profile", ids[:, None], bins, micros.sum(axis=1)),
            "rows": table("rows", ids[:, None, None], row[:, None], slots, by_slot),
            "calls": table("calls", ids[:3], slot, len(pes) * len(bins)),
            "traffic": table("traffic", pes // cell, neighbours // cell, len(bins), 4096 * len(bins)),
            "running": table("running", pes, until, ids[0], np.maximum(until - pes * 7 % 5, 0)),
        }
        self.window.extend(table("kk+", pes, ids[:, None], micros.sum(axis=2)))
        if last or until % WINDOW_MS == 0:
            second = (until - 1) // WINDOW_MS
            frame.windows = {second: self.filters.measure(self.window.take(), self.names)}
            buckets = (16 * np.log2(1000 * micros[:3, :, -1] + 1)).astype(np.int64)
            frame.tables["grains"] = table("grains", ids[:3, None], second, buckets, 1000)
            frame.tables["gauges"] = table("gauges", row, slot, 0, 90_000 if second == 0 else 4, 0)
        self.end = until
        return frame


def frames_of(job, ms):
    """The frames of a whole job, as its root would publish them."""
    source = Generated(job, range(job.pes), Names(), Filters(), 0)
    for until in range(TICK_MS, ms + 1, TICK_MS):
        frame = source.read(until)
        frame.tables["running"] = worth_showing(job, frame.tables["running"])
        yield frame


def recording_of(job, frames):
    encoder = wire.Encoder()
    return b"".join([wire.opening(job, 1e9), *map(encoder.encode, frames), wire.ending()])


def contents(frame):
    """What a frame says, whatever its names' ids, in a form that compares."""
    tables = {}
    for name, rows in frame.tables.items():
        named = [column == "name" for column in SCHEMAS[name].columns]
        spelt = (
            [frame.names[x] if is_name else x for x, is_name in zip(row, named, strict=True)] for row in rows.tolist()
        )
        tables[name] = sorted(spelt)
    return tables, json.dumps(frame.windows, sort_keys=True)
