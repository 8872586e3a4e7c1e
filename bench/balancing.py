"""Time balancing rounds beside Charm4py's. The last three figures are ratios and a count; see programs/moves.py."""

import sys

from peers import Case, compare

ROTATE = ["+balancer", "RotateLB"]
CASES = [
    Case("idle-round", "moves", {"charm4py": 5}, flags=["+balancer", "DummyLB"]),
    Case("idle-round", "moves", {}),
    Case("moving-round", "moves", {"charm4py": 5}, flags=ROTATE),
    Case("large-round", "moves", {"charm4py": None}, flags=ROTATE),
    Case("large-over-memcpy", "moves", {}, flags=ROTATE),
    Case("over-ideal", "moves", {}),
    Case("needless-moves", "moves", {}),
]

if __name__ == "__main__":
    sys.exit(compare(CASES, __doc__))
