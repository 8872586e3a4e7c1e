from pathlib import Path

import pytest
from jobs import run_job

APPS = Path(__file__).parent.parent / "apps"
# Small arguments, and a change to the parallel part that makes its answer wrong.
CASES = {
    "jacobi": ("--size 23 --tolerance 1e-3 --seconds 0", "= channel.recv()", "= channel.recv() * 0.999"),
    "knapsack": ("--items 25 --grain 5", "searcher.explore(", "dict(a=searcher).get(0, lambda *a, **k: 0)("),
    "queens": ("--size 8", "sum(counts.get())", "sum(counts.get()[1:])"),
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
