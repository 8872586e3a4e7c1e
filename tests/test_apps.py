import ast
import re
from pathlib import Path

import pytest
from jobs import run_job, start_job, wait_until

import charmlike

APPS = Path(__file__).parent.parent / "apps"
# Small arguments, and a change to the parallel part that makes its answer wrong.
CASES = {
    "jacobi": ("--size 23 --tolerance 1e-3 --seconds 0", "= channel.recv()", "= channel.recv() * 0.999"),
    "knapsack": ("--items 25 --grain 5", "searcher.explore(", "dict(a=searcher).get(0, lambda *a, **k: 0)("),
    "hashtable": ("--keys 500", "window.put(key, owner, cell)", "pass"),
    "exchange": ("--members 5 --rounds 10", "start + 1 + used", "start + 1"),
    "fft3d": ("--size 10", "np.s_[number, :, :]", "np.s_[-number, :, :]"),
    "queens": ("--size 8", "sum(counts.get())", "sum(counts.get()[1:])"),
    "pic": (
        "--particles 2000 --patches 12 --seconds 0 --balance-after 0 +balancer RotateLB",
        "push(self.particles, force, dt)",
        "push(self.particles, force, dt * 1.001)",
    ),
    "md": (
        "--cells 3 --steps 2 +balancer RandCentLB",
        "cell.add_forces(place, own,",
        "cell.add_forces(place, own * 1.001,",
    ),
    "pendulum": ("--points 4", "- angle / speed", ""),
}


@pytest.mark.parametrize("pes", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_app_gets_the_right_answer(name, pes):
    assert "matches the" in run_job(APPS / f"{name}.py", pes, CASES[name][0].split()).stdout


@pytest.mark.parametrize("name", CASES)
def test_app_notices_a_wrong_answer(name):
    args, right, wrong = CASES[name]
    source = (APPS / f"{name}.py").read_text()
    assert right in source
    result = run_job(source.replace(right, wrong), 2, args.split(), status=1)
    assert "aborted the job" in result.stderr


@pytest.mark.parametrize("app", sorted(APPS.glob("*.py")), ids=lambda app: app.stem)
def test_app_uses_only_the_public_api(app):
    nodes = list(ast.walk(ast.parse(app.read_text())))
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    ours = {name for name in imported if name.partition(".")[0] == "charmlike"}
    assert ours and ours <= {f"charmlike.{name}" for name in [*charmlike.__all__, "run"]}
    assert not [node.attr for node in nodes if isinstance(node, ast.Attribute) and re.match("_(?!_)", node.attr)]


def test_the_demo_shows_an_imbalance_and_then_mends_it():
    args = "--particles 200000 --seconds 60 --balance-after 1.5"
    with start_job(APPS / "pic.py", 2, args.split()) as job:
        job.wait_for("balancing off")
        assert float(re.search(r"has (\S+)x its share", job.stdout)[1]) > 1.7
        wait_until(lambda: re.search(r"balancing on.* has 1\.[0-3]\dx its share", job.stdout), 50, "a balanced step")


def test_molecular_dynamics_gives_the_same_bits_after_a_restart(tmp_path):
    whole = run_job(APPS / "md.py", 2, ["--cells", 3, "--steps", 22, "--checkpoint", "saved"], cwd=tmp_path)
    restarted = run_job(APPS / "md.py", 3, ["+restart", "saved"], cwd=tmp_path)
    assert restarted.lines == [whole.lines[-2].replace("2 PEs", "3 PEs"), whole.lines[-1]]
