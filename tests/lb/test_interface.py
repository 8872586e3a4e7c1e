"""Names, the checks on what goes into a strategy, and the checks on what comes out."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest

from charmlike.lb import Loads, names, needs_traffic, pause_seconds, place, predicted_times, strategy_named

THREE = {"seconds": [1, 2, 3], "placement": [0, 0, 1], "pes": 2}


def test_names_are_checked_without_numpy():
    code = "import sys; from charmlike.lb import names; names.check('MetisLB'); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_an_unknown_name_is_refused_with_the_nearest():
    with pytest.raises(ValueError, match=r"unknown balancer 'GredyLB'\. Did you mean GreedyLB\?"):
        names.check("GredyLB")


@pytest.mark.parametrize("name", ["", ":", "module:", ".function", "my/file.py:f", "a:b:c"])
def test_a_malformed_path_is_refused(name):
    with pytest.raises(ValueError, match="unknown balancer"):
        names.check(name)


def test_names_are_listed_and_ignore_case():
    for name in names.DESCRIPTIONS:
        assert name in names.listing()
        assert strategy_named(name.upper()) is strategy_named(name)
        assert needs_traffic(strategy_named(name)) == (name == "MetisLB")


def test_metis_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(ValueError, match="pip install pymetis"):
        strategy_named("MetisLB")


def test_a_users_function_is_found_by_path(tmp_path, monkeypatch):
    (tmp_path / "my_balancers.py").write_text("def last(loads): return [1, 1, 1]\nlast.needs_traffic = True\nn = 1")
    monkeypatch.syspath_prepend(tmp_path)
    strategy = strategy_named("my_balancers:last")
    assert strategy is strategy_named("my_balancers.last")
    assert needs_traffic(strategy)
    assert place(strategy, Loads(**THREE)).tolist() == [1, 1, 1]
    for path, cause in [("my_balancers:first", "first"), ("absent:f", "No module"), ("my_balancers:n", "not int")]:
        with pytest.raises(ValueError, match=f"'{path}'.*{cause}"):
            strategy_named(path)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (None, "each of 3 chares, got NoneType"),
        ([0, 1], r"got shape \(2,\)"),
        ([[0], 0, 1], "inhomogeneous"),
        ([0.0, 0.0, 1.0], "integers, not float64"),
        ([False, False, True], "integers, not bool"),
        ([0, 2, 1], "chare 1 is sent to PE 2"),
        ([-1, 0, 1], "chare 0 is sent to PE -1"),
        ([0, 0, 0], "chare 2 is pinned to PE 1"),
    ],
)
def test_a_bad_answer_names_the_strategy_and_the_fault(answer, cause):
    def careless(loads):
        return answer

    with pytest.raises(ValueError, match=f"careless gave a bad placement: .*{cause}"):
        place(careless, Loads(**THREE, movable=[True, True, False]))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("seconds", [1, np.nan, 3]),
        ("seconds", [1, -2, 3]),
        ("seconds", [1, np.inf, 3]),
        ("placement", [0, 2, 1]),
        ("placement", [0, 0.5, 1]),
        ("placement", [0, 1]),
        ("pes", None),
        ("pes", 0),
        ("speeds", [1, 0]),
        ("background", [0, 0, 0]),
        ("history", [1]),
        ("round_seconds", np.nan),
        ("traffic", ([0], [3], [8])),
    ],
)
def test_bad_loads_name_the_field(field, value):
    with pytest.raises(ValueError, match=field):
        Loads(**{**THREE, field: value})


def test_loads_are_a_frozen_copy():
    seconds = np.array([1.0, 2.0, 3.0])
    loads = Loads(seconds=seconds, placement=[0, 0, 1], speeds=[1, 1])
    seconds[:] = 0
    assert loads.seconds.tolist() == pickle.loads(pickle.dumps(loads)).seconds.tolist() == [1, 2, 3]
    assert dataclasses.replace(loads, round=4).pes == 2
    with pytest.raises(ValueError, match="read-only"):
        loads.placement[0] = 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        loads.round = 1


def test_predictions_count_speed_and_background():
    loads = Loads(**THREE, speeds=[1, 0.5], background=[10, 20])
    assert predicted_times(loads, loads.placement).tolist() == [13, 23]
    assert predicted_times(loads, [1, 0, 0]).tolist() == [13.5, 22]


def test_the_pause_is_the_busiest_pes():
    loads = Loads(seconds=[1, 1, 1], placement=[0, 1, 2], pes=4, move_seconds=[1, 2, 4], round_seconds=0.5)
    assert pause_seconds(loads, loads.placement) == 0
    assert pause_seconds(loads, [1, 0, 3]) == 4.5
    assert pause_seconds(loads, [3, 3, 3]) == 7.5
