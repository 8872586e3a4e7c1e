"""A checkpoint on disk: it survives crashes and full disks, and damage never passes for data."""

import os
import random
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from balance.programs import failure, run, start
from jobs import needs, run_job

from charmlike import CharmlikeError
from charmlike.runtime.checkpoint import store

EVERYTHING = Path(__file__).with_name("everything.py")
FORMAT_1 = Path(__file__).with_name("format1")

# Saves generation after generation. A restart prints which one it has, and that all elements agree.
GENERATIONS = """
    def show(array, writer):
        if os.getpid() != writer:
            (generation,) = set(array.do(lambda self: self.bulk[0], ret=True).get())
            print("has", generation)

    def save(array, generation, size, folder="saved"):
        array.do(lambda self: self.set(bulk=(generation, os.urandom(size))), awaitable=True).get()
        charm.checkpoint(folder, partial(show, array, os.getpid()))
        print("saved", generation, flush=True)
"""
FOR_EVER = f"""{GENERATIONS}
    def main(args):
        array = Array(Worker, 4)
        for generation in range(1_000_000):
            save(array, generation, 300_000)
"""
ONCE = f"{GENERATIONS}\n    def main(args): save(Array(Worker, 4), 0, 10, args[1])"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def generation_in(folder):
    return int(run(FOR_EVER, 1, f"+restart {folder}", cwd=".").stdout.removeprefix("has"))


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def read_whole(folder):
    manifest = store.read_manifest(folder)
    return [bytes(data) for chunk in manifest.chunks for _, data in store.read(folder, manifest, chunk)]


@pytest.mark.parametrize("pes", [3, 2, 4, None])
def test_format_1_still_opens_whole(pes):
    assert run_job(EVERYTHING, pes, ["+restart", FORMAT_1]).stdout == f"all there on {pes or 1} PEs\n"


def test_a_checkpoint_does_not_depend_on_where_it_was_written():
    assert not any(b"everything.py" in record or b"site-packages" in record for record in read_whole(FORMAT_1))


def test_sigkill_at_any_moment_leaves_a_whole_checkpoint():
    chance = random.Random(1)
    for attempt in range(4):
        with start(FOR_EVER, cwd=".") as job:
            job.wait_for("saved 1")
            processes = job.processes()
            time.sleep(chance.uniform(0, 0.03))
            for process in processes if attempt % 2 else [chance.choice(processes)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            reported = int(job.finish(linger=5).lines[-1].split()[1])
        assert generation_in("saved") >= reported
    run(ONCE, 2, "saved", cwd=".")
    assert len(os.listdir("saved")) == 2


@pytest.mark.parametrize("step", ["fsync", "replace", "unlink"])
def test_sigkill_at_each_step_of_replacing_one(step):
    source = f"""{GENERATIONS}
    def main(args):
        array = Array(Worker, 4)
        save(array, 0, 10)
        os.{step} = lambda *args, **keywords: os.kill(os.getpid(), 9)
        save(array, 1, 10)
    """
    assert "SIGKILL" in run(source, cwd=".", status=None).stderr
    assert generation_in("saved") == (step == "unlink")


TOO_BIG = f"""{GENERATIONS}
    import resource

    def main(args):
        array = Array(Worker, 4)
        save(array, 0, 10, args[1])
        if "limit" in args:
            array[3].do(lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)))
        print(error_of(save, array, 1, 1 << 20, args[1]))
        same(len(os.listdir(args[1])), 2)
"""


def test_a_file_size_limit_leaves_the_previous_one():
    assert "File too large" in run(TOO_BIG, 2, "saved limit", cwd=".").stdout
    assert generation_in("saved") == 0


def test_a_full_disk_leaves_the_previous_one():
    os.mkdir("disk")
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", "disk"], capture_output=True)
    needs(mounted.returncode == 0, "the right to mount a tmpfs")
    try:
        assert "No space left" in run(TOO_BIG, 2, "disk/saved", cwd=".").stdout
        assert generation_in("disk/saved") == 0
    finally:
        subprocess.run(["umount", "disk"], check=True)


def test_a_change_to_any_byte_is_refused_by_name():
    run(ONCE, 2, "saved", cwd=".")
    for path, whole in contents("saved").items():
        with path.open("r+b", buffering=0) as file:
            for at, byte in enumerate(whole):
                os.pwrite(file.fileno(), bytes([byte ^ 1 << at % 8]), at)
                with pytest.raises(CharmlikeError, match=f"{path} is (damaged|in format)"):
                    read_whole(Path("saved"))
                os.pwrite(file.fileno(), bytes([byte]), at)
    assert generation_in("saved") == 0


DAMAGE = {
    "flipped": lambda path, data: path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]),
    "cut short": lambda path, data: path.write_bytes(data[:-1]),
    "missing": lambda path, data: path.unlink(),
}


@pytest.mark.parametrize(
    ("name", "damage"), [("manifest", "cut short"), ("pe-0", "flipped"), ("pe-1", "cut short"), ("pe-2", "missing")]
)
def test_a_restart_from_a_damaged_checkpoint_runs_nothing(name, damage):
    shutil.copytree(FORMAT_1, "saved")
    (path,) = Path("saved").rglob(name)
    DAMAGE[damage](path, path.read_bytes())
    result = run_job(EVERYTHING, 3, ["+restart", "saved"], cwd=".", status=1)
    assert not result.stdout and len(result.stderr.splitlines()) == 1, result.stderr
    assert "Cannot restart from" in result.stderr and str(path) in result.stderr


def test_a_newer_format_is_refused():
    manifest = Path(shutil.copytree(FORMAT_1, "saved"), "manifest")
    manifest.write_bytes(manifest.read_bytes().replace(b"checkpoint 1 ", b"checkpoint 99 ", 1))
    assert "is in format 99" in failure(ONCE, 2, "+restart saved", cwd=".")


def test_a_restart_from_nothing_is_refused():
    assert "there is no checkpoint" in failure(ONCE, 2, "+restart nowhere")


@pytest.mark.parametrize("name", ["mine/thesis.tex", "mine/manifest", "mine"])
def test_something_else_is_never_overwritten(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("precious")
    assert "mine failed" in failure(ONCE, 2, "mine", cwd=".")
    assert Path(name).read_text() == "precious" and not list(Path().rglob("charmlike-*"))


def test_files_put_beside_a_checkpoint_are_left_alone():
    run(ONCE, 2, "new/nested", cwd=".")
    Path("new/nested/notes").write_text("precious")
    run(ONCE, 1, "new/nested", cwd=".")
    assert Path("new/nested/notes").read_text() == "precious" and len(os.listdir("new/nested")) == 3
