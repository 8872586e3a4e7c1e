"""Balancing rounds, checkpoints and the heaviest chares, as the viewers tell of them."""

from itertools import pairwise

import pytest
from generated import frames_of, job_of, recording_of
from jobs import run_job
from programs import PRELUDE

from charmlike import viz
from charmlike.viz import commands
from charmlike.viz.frame import MAX_ROUNDS, Frame, Names, merge

# The first half of the array is on PE 0. Sleeping keeps the loads right on a crowded machine.
CELLS = (
    PRELUDE
    + """
class Cell(Chare):
    def work(self, seconds):
        time.sleep(seconds[self.thisIndex[0]])

    def sync(self, done):
        self.done = done
        self.AtSync()

    def resumeFromSync(self):
        self.reduce(self.done)

def main(args):
    seconds = eval(args[1])
    cells = Array(Cell, len(seconds), useAtSync="sync" in args)
    for step in range(16):
        cells.work(seconds, awaitable=True).get()
        if "sync" in args:
            cells.sync(done := charm.createFuture())
            done.get()
    if "sync" in args:
        charm.checkpoint("saved")
    charm.exit()

charm.start(main)
"""
)

# Methods far shorter than the gap between samples, in a loop whose period divides it.
BRIEF = (
    PRELUDE
    + """
class Cell(Chare):
    spent = 0

    def work(self):
        self.spent += spin(75e-6 if self.thisIndex[0] else 25e-6)

    def measured(self):
        return self.spent

def main(args):
    cells, began = Array(Cell, 2), time.monotonic()
    while time.monotonic() < began + 2:
        cells.work(awaitable=True).get()
    print(*cells.measured(ret=True).get())
    charm.exit()

charm.start(main)
"""
)


def summary_of(folder, *args):
    run_job(CELLS, args=[*args, "++record", folder / "run"])
    summary = viz.load(folder / "run").summary
    return summary, {finding["kind"]: finding for finding in summary["findings"]}


def test_a_job_that_never_balances_is_told_the_gain(tmp_path):
    summary, found = summary_of(tmp_path, "[0.02, 0.02, 0.04, 0.02] + [0.001] * 4")
    assert (summary["chares"][0]["name"], summary["chares"][0]["pe"], summary["balancing"]) == ("Cell[2]", 0, None)
    assert summary["chares"][0]["share"] == pytest.approx(0.4, abs=0.15)
    assert found["imbalance"]["advice"].startswith("Balancing could save up to ")
    assert "serial" not in found


def test_one_chare_that_is_too_heavy_is_named(tmp_path):
    _, found = summary_of(tmp_path, "[0.1, 0, 0.005, 0.005]")
    assert "moving chares cannot do it: Cell[0] alone" in found["imbalance"]["advice"]


def test_rounds_and_a_checkpoint_are_reported(tmp_path, capsys):
    summary, found = summary_of(tmp_path, "[0.03] * 4 + [0] * 4", "sync")
    best = summary["balancing"]["best"]
    assert (best["round"], best["before"], best["after"]) == (1, pytest.approx(2, abs=0.2), pytest.approx(1, abs=0.2))
    assert summary["balancing"]["moves"] >= best["moves"] >= 2
    assert "at round 1 and has 1." in found["mended"]["evidence"]
    assert [each["folder"].endswith("/saved") for each in summary["checkpoints"]] == [True]
    for name in ("report", "top"):
        assert commands.main(name, [str(tmp_path / "run")]) == 0
        text = capsys.readouterr().out
        assert all(part in text for part in ("rounds of AutoLB made", "Heaviest chares", "The last checkpoint"))


def test_a_first_and_only_method_counts(tmp_path):
    source = CELLS.replace("range(16)", "range(1)")
    run_job(source, args=["[0, 0.4]", "++record", tmp_path / "run"])
    [chare] = viz.load(tmp_path / "run").summary["chares"]
    assert (chare["name"], chare["pe"], chare["seconds"] >= 0.39) == ("Cell[1]", 1, True)


def test_sampling_weighs_brief_methods_fairly(tmp_path):
    light, heavy = map(float, run_job(BRIEF, pes=1, args=["++record", tmp_path / "run"]).stdout.split())
    seconds = {chare["name"]: chare["seconds"] for chare in viz.load(tmp_path / "run").summary["chares"]}
    assert seconds["Cell[1]"] / sum(seconds.values()) == pytest.approx(heavy / (light + heavy), abs=0.1)


def test_thinning_keeps_the_round_that_did_most_the_last_and_every_checkpoint():
    names = Names()
    total = Frame(names, 0, 0, marks=[{"ms": 0, "pe": 0, "kind": "checkpoint", "facts": {}}])
    for start in range(0, 20_000, 100):
        facts = {
            ms: {"moves": 1, "before": 3.0 if ms == 777 else 1.1, "after": 1.0} for ms in range(start, start + 100)
        }
        marks = [{"ms": ms, "pe": 0, "kind": "balance", "facts": each} for ms, each in facts.items()]
        total = merge([total, Frame(names, start, start + 100, marks=marks)])
    times = [mark["ms"] for mark in total.marks]
    assert len(times) <= MAX_ROUNDS + 1
    assert (total.marks[0]["kind"], 777 in times, times[-1]) == ("checkpoint", True, 19_999)
    assert max(later - earlier for earlier, later in pairwise(times)) < 1500


@pytest.mark.parametrize("junk", [None, "x", -1, float("nan"), 10**400, [[1]], 0], ids=lambda junk: repr(junk)[:9])
def test_marks_that_make_no_sense_are_left_out(tmp_path, junk):
    job = job_of(2, 2)
    frames = list(frames_of(job, 1000))
    facts = dict.fromkeys(["round", "before", "after", "moves", "seconds", "moves_so_far", "seconds_so_far"], junk)
    frames[0].marks = [{"ms": 5, "pe": 0, "kind": "balance", "facts": facts | {"strategy": "S"}}] * 200
    frames[0].windows = {7: {"chares": junk}, 8: {"chares": [[junk] * 7]}}
    (tmp_path / "run").write_bytes(recording_of(job, frames))
    summary = viz.load(tmp_path / "run").summary
    assert (summary["balancing"], summary["chares"]) == (None, [])
