"""ps, top, report and load, on real jobs and on generated recordings."""

import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from generated import frames_of, job_of, odd_pe, recording_of, table
from jobs import CHARMLIKE, run_job, start_command, start_job, wait_until
from programs import CHANNEL, DUTY_CYCLES, LOPSIDED, PING_PONG

from charmlike import viz
from charmlike.viz import client, commands
from charmlike.viz.endpoint import MAX_STREAMS
from charmlike.viz.frame import IDLE, Frame, Names
from charmlike.viz.job import JobInfo


@pytest.fixture
def command(capsys):
    def run(name, *args, status=0):
        assert commands.main(name, list(map(str, args))) == status
        out, err = capsys.readouterr()
        return err if status else out

    return run


def job_id_of(job):
    job.wait_for("running")
    return wait_until(lambda: {str(each.pid) for each in job.processes()} & set(client.job_ids())).pop()


def test_known_duty_cycles_are_right_to_one_percent(tmp_path, command):
    measured, recent = json.loads(run_job(DUTY_CYCLES, args=["++record", tmp_path / "run"]).stdout)
    report = json.loads(command("report", tmp_path / "run", "--json"))
    assert report["pes"] == 2
    for own, reported in zip(measured, report["per_pe"], strict=True):
        assert {name: reported.get(name, 0) for name in own} == pytest.approx(own, rel=0.01)
        assert sum(reported.values()) == pytest.approx(report["seconds"])
    calls = {method["name"]: method["calls"] for method in report["methods"]}
    assert (calls["Worker.long"], calls["Worker.short"], calls["Worker.woken"]) == (15, 30, 1)
    assert recent["Worker.woken"] > 0
    assert "Worker.long" not in recent


def test_a_job_with_no_flag_is_listed_and_shown(command):
    with start_job(LOPSIDED, args=["-1"]) as job:
        job_id = job_id_of(job)
        [listed] = [each for each in json.loads(command("ps", "--json")) if each["job"] == job_id]
        assert (listed["pes"], listed["command"][-2:]) == (2, ["job.py", "-1"])
        assert job_id in command("ps")
        wait_until(lambda: "Load imbalance: PE 0 is" in command("top", job_id, "--once"))
        (job.folder / "hang").touch()
        wait_until(lambda: "Segment.deep_in_c" in command("top", job_id, "--once").split("Method")[0])
        assert "in deep_in_c" in client.stack(job_id, 1)


def test_top_redraws_in_a_terminal_and_ends_with_the_job():
    with start_job(LOPSIDED, args=["-1"]) as job:
        ours, theirs = pty.openpty()
        with start_command([*CHARMLIKE, "top", job_id_of(job)], stdout=theirs, env={"TERM": "xterm"}) as top:
            screen = b""
            while screen.count(b"Right now") < 2:
                screen += os.read(ours, 1 << 16)
            (job.folder / "stop").touch()
            while b"At the end" not in screen:
                screen += os.read(ours, 1 << 16)
            assert top.finish().status == 0
        os.close(ours), os.close(theirs)


def test_a_killed_job_leaves_a_readable_recording(tmp_path, command):
    with start_job(LOPSIDED, args=["-1", "++record", tmp_path / "run"]) as job:
        job_id = job_id_of(job)
        wait_until(lambda: (tmp_path / "run").stat().st_size and "residual" in viz.load(tmp_path / "run").counters)
        os.kill(int(job_id), signal.SIGKILL)
    text = command("report", tmp_path / "run")
    assert all(words in text for words in ("cut short", "Segment.run", "<i>assemble</i>", "residual"))


def test_load_gives_arrays_and_a_picture(tmp_path):
    run_job(LOPSIDED, args=["20", "++record", tmp_path / "run"])
    profile = viz.load(tmp_path / "run")
    assert profile.timeline.shape == (round(1000 * profile.seconds), len(profile.activities))
    assert profile.timeline.sum(axis=1) == pytest.approx(np.ones(len(profile.times)))
    assert 2 * profile.timeline.sum(axis=0) / 1000 == pytest.approx(profile.per_pe.sum(axis=0))
    assert profile.pe_timeline.mean(axis=1) == pytest.approx(profile.busy, abs=0.02)
    assert profile.counters["residual"][:, 1].tolist() == [0.99**step for step in range(20)]
    assert 2 * profile.phases["<i>assemble</i>"].sum() / 1000 >= 20 * 0.0205
    assert profile.messages[0, 1] >= 20
    assert "Segment.run" in "".join(ElementTree.fromstring(profile._repr_svg_()).itertext())


def test_the_guides_filter_and_sink_work_on_a_real_job(tmp_path):
    guide = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    plugins = guide[guide.index("# mine.py") :].split("```")[0]
    env = {"PYTHONPATH": ".", "CHARMLIKE_FILTERS": "mine:Sleepers", "CHARMLIKE_SINKS": "mine:Log"}
    source = "from charmlike import charm; charm.start(lambda args: (charm.sleep(0.1), charm.exit()))"
    assert run_job(source, cwd=tmp_path, files={"mine.py": plugins}, env=env).stderr == ""
    [log] = tmp_path.glob("sleepers-*.txt")
    assert log.read_text().splitlines()[0] == "0 2"


def test_top_says_when_a_job_has_too_many_viewers(command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")  # so that it takes its output for a terminal
    with start_job(LOPSIDED, args=[-1]) as job, ExitStack() as streams:
        job_id = job_id_of(job)
        for _ in range(MAX_STREAMS):
            assert streams.enter_context(client.connect(job_id, {"want": "stream"})).recv(1)
        assert "too many viewers" in command("top", job_id, status=1)


UNRULY = """
    import sys

    class Fine:
        name = 1, 2
        def __init__(self, job=None): pass
        def measure(self, window): return 7
        def close(self): pass

    class Quits(Fine):
        name = "quits"
        def measure(self, window): sys.exit(3)
        add = measure

    class Namesake(Fine):
        name = "statistics"
"""


def test_plugins_that_exit_or_have_bad_names_leave_the_job_and_the_other_filters_alone(tmp_path):
    filters = "mine:Fine mine:Quits mine:Namesake sys:exit"
    env = {"PYTHONPATH": ".", "CHARMLIKE_FILTERS": filters, "CHARMLIKE_SINKS": "mine:Quits"}
    source = "from charmlike import charm; charm.start(lambda args: print(charm.profile().pes))"
    result = run_job(source, args=["++record", "run"], cwd=tmp_path, files={"mine.py": UNRULY}, env=env)
    assert result.stdout == "2\n"
    for words in "filter 'quits' failed", "sink Quits failed", "Namesake is left out", "names sys:exit":
        assert words in result.stderr
    states = viz.load(tmp_path / "run").filters[0]
    assert states["(1, 2)"] == 7 and states["statistics"]["pes"] == 2


def test_perfetto_export_follows_perfettos_schema(tmp_path, command):
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

    job = job_of(2, 2)
    frames = list(frames_of(job, 300))
    bits = np.float64(2.5).view(np.int64)
    frames[1].tables["phases"] = table("phases", frames[1].names.id("solve"), np.arange(120, 150), 1000, 0)
    frames[1].tables["counters"] = table("counters", frames[1].names.id("residual"), 130, 1, bits, bits, bits)
    frames[1].marks = [{"ms": 140, "pe": 0, "kind": "round", "facts": {"moves": 3}}]
    (tmp_path / "run").write_bytes(recording_of(job, frames))
    command("report", tmp_path / "run", "--perfetto", tmp_path / "trace")
    trace = Trace.FromString((tmp_path / "trace").read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    names = {packet.track_descriptor.uuid: packet.track_descriptor.name for packet in trace.packet}
    events = {}
    for packet in trace.packet:
        if packet.HasField("track_event"):
            events.setdefault(names[packet.track_event.track_uuid], []).append((packet.timestamp, packet.track_event))
    profile = viz.load(tmp_path / "run")
    first = profile.timeline[0, profile.activities.index("Block.compute")]
    assert events["Block.compute"][0][1].double_counter_value == pytest.approx(100 * first)
    slices = [(time, event.type) for time, event in events["Phase solve"]]
    assert slices == [(120_000_000, TrackEvent.TYPE_SLICE_BEGIN), (150_000_000, TrackEvent.TYPE_SLICE_END)]
    assert events["residual"][0][1].double_counter_value == 2.5
    [(_, mark)] = events["Marks"]
    assert (mark.name, mark.debug_annotations[0].name, mark.debug_annotations[0].string_value) == (
        "round",
        "moves",
        "3",
    )
    assert "PE 1" in events


def scripted(path, busy, cores=8, method="Segment.run", running=None, starved=0):
    """A recording in which `busy(pe, slot)` is each of two PEs' share of each 10 ms, for 4 s."""
    names, (pe, slot) = Names(), np.indices((2, 400))
    work = (10_000 * np.vectorize(busy, otypes=[float])(pe, slot)).astype(np.int64)
    rows = table("rows", np.array([names.id(method), IDLE])[:, None, None], pe, slot, np.array([work, 10_000 - work]))
    frame = Frame(names, 0, 4000, tables={"rows": rows})
    frame.tables["gauges"] = np.array([[0, 0, 0, 0, starved]])
    if running:
        frame.tables["running"] = np.array([[1, 4000, names.id(method), 4000 - running]])
    path.write_bytes(recording_of(JobInfo("1", ["app.py", method], ((0, 1),), cores), [frame]))
    return {finding["kind"]: finding["evidence"] for finding in viz.load(path).summary["findings"]}


def test_findings(tmp_path):
    path = tmp_path / "run"
    assert list(scripted(path, lambda pe, slot: 0.95 - 0.03 * pe)) == ["healthy"]
    assert list(scripted(path, lambda pe, slot: 0.3)) == ["waiting"]
    found = scripted(path, lambda pe, slot: 0.98 - 0.95 * pe)
    assert found["imbalance"] == "PE 0 is 98% busy and PE 1 3%; Segment.run is 100% of the work."
    found = scripted(path, lambda pe, slot: pe == 1 or slot >= 100)
    assert found == {"serial": "For 1 s of 4 s only PE 1 worked, mostly in Segment.run."}
    assert "only one PE worked at a time" in scripted(path, lambda pe, slot: slot // 20 % 2 == pe)["serial"]
    assert scripted(path, lambda pe, slot: 1, running=3500) == {"stuck": "PE 1 has been in Segment.run for 3.5 s."}
    assert list(scripted(path, lambda pe, slot: pe, running=3500)) == ["stuck"]
    assert list(scripted(path, lambda pe, slot: 1, cores=1)) == ["oversubscribed"]
    assert "waited for a core 25% of the time" in scripted(path, lambda pe, slot: 1, starved=2_000_000)["starved"]


def test_one_odd_pe_in_thousands_is_named(tmp_path, command):
    job = job_of(2048, 64)
    (tmp_path / "run").write_bytes(recording_of(job, frames_of(job, 1000)))
    assert f"Load imbalance: PE {odd_pe(job)} is 93% busy" in command("report", tmp_path / "run")


@pytest.mark.parametrize(
    ("source", "method"), [(PING_PONG, "Ball.hit"), (CHANNEL, "End.talk")], ids=["calls", "channel"]
)
def test_too_fine_a_grain_is_found(tmp_path, command, source, method):
    run_job(source, pes=1, args=["++record", tmp_path / "run"])
    assert f"Grain too fine: {method} ran" in command("report", tmp_path / "run")


def test_names_cannot_drive_the_terminal(tmp_path, command):
    found = scripted(tmp_path / "run", lambda pe, slot: pe, method="\x1b[2J[bold]x[/nope]\u202e")
    assert found["serial"].endswith(r"[/nope]\u202e.")
    for text in (command("report", tmp_path / "run"), command("top", tmp_path / "run")):
        assert "\x1b" not in text
        assert r"\x1b[2J[bold]x[/nope]" in text


def test_mistakes_get_one_clear_line(tmp_path, command, monkeypatch):
    monkeypatch.setattr(commands, "STARTING_SECONDS", 0)
    scripted(tmp_path / "run", lambda pe, slot: 1)
    assert "No such file" in command("report", tmp_path / "missing", status=1)
    assert "not a charmlike recording" in command("view", sys.executable, status=1)
    assert "no job 999999999 of yours" in command("top", "999999999", "--once", status=1)
    assert "the recording itself" in command("report", tmp_path / "run", "--html", tmp_path / "run", status=1)
    monkeypatch.setattr(client, "job_ids", lambda: ["7", "8"])
    assert "name one of 7, 8" in command("view", status=1)
    monkeypatch.setattr(client, "job_ids", list)
    assert "no job of yours is running" in command("top", status=1)
    assert subprocess.run([*CHARMLIKE, "view", "--port", "99999"], capture_output=True).returncode == 2
