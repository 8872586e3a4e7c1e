"""Time every public operation beside Charm4py, and beside mpi4py where it has a twin."""

import sys

from peers import Case, compare

CHARM4PY: dict[str, float | None] = {"charm4py": 3}
BOTH = CHARM4PY | {"mpi4py": None}
FLOOR: dict[str, float | None] = {"floor": None}

PAYLOADS = (
    "float string unicode-64KiB bytes-1MiB numpy-scalar dataclass dataclasses-1000 nested-arrays array-16KiB "
    "floats-million dict-10000 words-10000 tuples-100000 records-5000 slots-1000 enum floats-and-enum counter-1000 "
    "ordered-dict big-int date range arrays-1000 hooked floats-and-hooked named-tuples-1000 rows-100 flags-3000 "
    "partial exception dtype datetime64 text-array object-array structured-arrays-200 defaultdict-1000"
)
# Python's building of the value, or the class's own hooks, take most of the time.
FLOORED = "array-32MiB set-10000 deque-1000 tuple-keys-1000 frozensets-1000 hooked-1000 masked-array generator"
CALLS = (
    "keywords strided coroutines when-100000 when-and-500 wait futures fan-in iwait-futures "
    "iwait-1000 channel-rows proxies-1000 indexes-3d quiescence timers remote-code"
)
COLLECTIVES = (
    "allreduce-2d gather custom-reducer list-sum section-sum broadcast-small broadcast-results array-creation "
    "insertion split slicing array-max logical gather-arrays group-creation"
)
CASES = [
    *(Case(name, "calls", BOTH) for name in PAYLOADS.split()),
    *(Case(name, "calls", BOTH | FLOOR) for name in FLOORED.split()),
    *(Case(name, "calls", CHARM4PY) for name in CALLS.split()),
    *(Case(name, "collectives", CHARM4PY) for name in COLLECTIVES.split()),
    *(Case(name, "collectives", BOTH) for name in ("allreduce-64MB", "allreduce")),
    Case("broadcast-16MB", "collectives", BOTH | FLOOR),
    # The program's own loop or condition takes most of the time.
    Case("local-branch", "collectives", {"charm4py": None} | FLOOR),
    Case("when-general-500", "calls", {"charm4py": None} | FLOOR),
    Case("allreduce", "collectives", CHARM4PY, pes=1),
    Case("structured-array", "calls", {}),  # Charm4py cannot send one
    # With more PEs than cores the peers spin, and do not finish.
    *(Case("allreduce", "collectives", {}, pes=pes) for pes in (8, 64)),
    Case("broadcast-small", "collectives", {}, pes=64),
    Case("shortest-paths", "whole", {"charm4py": 12}),
    Case("metg", "whole", {"charm4py": 10, "mpi4py": 2}),
]

if __name__ == "__main__":
    sys.exit(compare(CASES, __doc__))
