"""Spin tries every interleaving of the shared-memory protocols. A change to one of them belongs in its model too."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from jobs import needs

MODELS = Path(__file__).parent / "models"
WRONG, STUCK = "assertion violated", "invalid end state"


def explore(folder, model, *faults):
    needs(shutil.which("spin"), "the model checker spin")
    subprocess.run(["spin", *(f"-D{fault}" for fault in faults), "-a", MODELS / f"{model}.pml"], cwd=folder, check=True)
    subprocess.run(["cc", "-w", "-DSAFETY", "-o", "pan", "pan.c"], cwd=folder, check=True)
    return subprocess.run(["./pan", "-w22"], cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize("model", ["inbox", "stack"])
def test_every_interleaving_is_right(tmp_path, model):
    report = explore(tmp_path, model)
    assert "errors: 0" in report
    assert "Search not completed" not in report and "depth too small" not in report
    assert not re.search(rf"{model}\.pml:\d+, state", report), "part of the model was never reached"


@pytest.mark.parametrize(
    ("model", "fault", "outcomes"),
    [
        ("inbox", "BLIND_CLAIM", (WRONG, STUCK)),
        ("inbox", "EARLY_MARK", (WRONG,)),
        ("inbox", "NO_ROOM_FOR_JUMP", (WRONG, STUCK)),
        ("inbox", "NO_SWEEP", (WRONG, STUCK)),
        ("inbox", "EARLY_RELEASE", (WRONG, STUCK)),
        ("inbox", "CLAIM_IGNORES_SLEEP", (STUCK,)),
        ("inbox", "SLEEP_BY_MARK", (STUCK,)),
        ("inbox", "FUTEX_WITHOUT_VALUE", (STUCK,)),
        ("stack", "NO_COUNT", (WRONG,)),
        ("stack", "STALE_LINK", (WRONG,)),
        ("stack", "LATE_LINK", (WRONG,)),
    ],
)
def test_a_broken_protocol_is_caught(tmp_path, model, fault, outcomes):
    found = re.search(r"^pan:1: (.*)", explore(tmp_path, model, fault), re.MULTILINE)
    assert found and found[1].startswith(outcomes)
