"""The programs in docs/balancing.md and docs/checkpoints.md do what those pages say."""

import re
from pathlib import Path

from jobs import run_job

DOCS = Path(__file__).parents[2] / "docs"


def example(page):
    return re.search(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_balancing():
    assert run_job(example("balancing.md")).lines[-1] == "the busy tiles are on PEs [0, 0, 1, 1]"


def test_checkpoints(tmp_path):
    steps = ["step 1 total 8", "step 2 total 24", "step 3 total 48"]
    assert run_job(example("checkpoints.md"), 4, cwd=tmp_path).lines == steps
    assert run_job(example("checkpoints.md"), 2, ["+restart", "saved"], cwd=tmp_path).lines == steps[2:]
