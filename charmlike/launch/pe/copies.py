"""Whether this process is one of several copies that mpiexec or srun started. Every PE imports this."""

import os

# Set to 1 by a user who means the copies to be separate jobs. A copy also sets it, so that its children are.
ALONE = "CHARMLIKE_ALONE"
# From `charmlike run ++transport mpi`, to ranks whose standard input is the user's.
ORDERS = "CHARMLIKE_ORDERS"

# Each launcher's variable for a copy's number, and for how many there are. The innermost launcher comes first.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),  # a batch script has SLURM_NTASKS too, but no step
    ("PMIX_RANK", ""),
    ("PALS_RANKID", ""),
)


class Copy:
    def __init__(self, rank: int, size: int | None, orders: str | None) -> None:
        self.rank = rank
        self.size = size  # None if only MPI can tell
        self.orders = orders
        self.pid = os.getpid()


_copy: Copy | None = None
nested = False  # whether this process was started by a copy, or told to stand alone


def this() -> Copy | None:
    """This process as a copy that has yet to join the others."""
    return _copy if _copy and _copy.pid == os.getpid() else None


def stand_alone() -> None:
    global _copy
    _copy = None


def refusal(what: str, alone: str) -> str:
    size = (_copy and _copy.size) or "several"
    return (
        f"mpiexec or srun started {size} copies of {what}, which would be {size} separate jobs; "
        f"start it once, or start `python app.py` that way, or give {alone} if you mean it"
    )


def claim() -> None:
    """At import, before any subprocess can take this process's variables for its own."""
    global _copy, nested
    variables = os.environ
    orders = variables.pop(ORDERS, None)
    for rank_name, size_name in _LAUNCHERS:
        if rank_name in variables and (not size_name or size_name in variables):
            break
    else:
        return
    if rank_name == "SLURM_PROCID" and "SLURM_PTY_PORT" in variables and not orders:  # the shell of `srun --pty`
        return
    rank, size = int(variables[rank_name]), int(variables[size_name]) if size_name else None
    signature = f"{rank_name}/{rank}/{size}/{variables.get('SLURM_STEP_ID')}"
    marked, _, marker = variables.get(ALONE, "").partition("@")
    if marked == "1" or (marked == signature and marker != str(os.getpid())):
        nested = True
    elif size != 1 or orders:
        variables[ALONE] = f"{signature}@{os.getpid()}"
        _copy = Copy(rank, size, orders)
        from charmlike.launch.mpi import early

        early.guard()
