"""Loading the MPI that started this process, and saying why if its copies cannot be one job."""

import atexit
import faulthandler
import os
import sys
import time
from typing import Any, NoReturn

from charmlike.launch.outcome import FAILED
from charmlike.launch.pe import copies
from charmlike.launch.timing import TIME_TO_FINALIZE

_MPICH = "libmpi.so.12"
_OPEN_MPI = "libmpi.so.40"
_TIME_FOR_RANK_0 = 1.0  # to say why the job cannot start, before another rank's exit makes mpiexec kill it
_TIME_TO_SETTLE = 0.2

_loaded_by: int | None = None  # the process, unless it was the program that imported MPI


def choose_library() -> None:
    """With both MPICH and Open MPI installed, mpi4py would take the first that it finds, whoever started us."""
    if "OMPI_COMM_WORLD_RANK" in os.environ:
        library = _OPEN_MPI
    elif "MPI_LOCALNRANKS" in os.environ:
        library = _MPICH
    else:
        return
    own = os.path.join(sys.prefix, "lib")
    os.environ.setdefault("MPI4PY_LIBMPI", os.pathsep.join([os.path.join(own, library), library, own, ""]))


def load() -> Any:
    """COMM_WORLD. The first call waits for every other rank to make its own."""
    global _loaded_by
    if "mpi4py.MPI" not in sys.modules:
        _loaded_by = os.getpid()
    from mpi4py import MPI

    if not MPI.Is_initialized():
        MPI.Init_thread()
        atexit.register(MPI.Finalize)
    return MPI.COMM_WORLD


def in_use() -> Any:
    """COMM_WORLD if MPI is running in this process already, and otherwise None."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi.COMM_WORLD if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def finalize_without_agent() -> None:
    """MPICH 4.0 on UCX can hang for good if one rank finalizes while another is still in its last call."""
    if _loaded_by == os.getpid() and in_use():
        time.sleep(_TIME_TO_SETTLE)
        faulthandler.dump_traceback_later(TIME_TO_FINALIZE, exit=True, file=2)  # it needs no interpreter lock
        sys.modules["mpi4py.MPI"].Finalize()
        faulthandler.cancel_dump_traceback_later()


def load_checked(copy: copies.Copy) -> Any:
    """The same, but stop unless it holds all the copies that were started."""
    news = f"{copy.size or 'several'} copies of this program were started, but they cannot join into one job"
    alone = f"To run them as separate jobs, set {copies.ALONE}=1."
    slurm = "SLURM_STEP_ID" in os.environ
    try:
        world = load()
    except (ImportError, RuntimeError) as error:
        cure = "Install MPI and `pip install mpi4py`, or start the job with `charmlike run`."
        stop(f"{news}: {str(error).splitlines()[0]}. {cure} {alone}", copy.rank == 0, wait=True)
    if world.Get_size() != (copy.size or max(world.Get_size(), copy.rank + 1)):
        from mpi4py import MPI

        cure = "srun's --mpi option must suit it (`srun --mpi=list`)" if slurm else "use the mpiexec that came with it"
        if "MPI_LOCALNRANKS" in os.environ:
            cure += f", or see that it finds MPICH's {_MPICH} (on Debian, link that name to libmpich.so.12)"
        cause = f"to {MPI.get_vendor()[0]}, which mpi4py loaded, the job has {world.Get_size()} rank; {cure}"
        stop(f"{news}: {cause}. {alone}", copy.rank == 0, wait=True)
    return world


def stop(reason: str, speak: bool, *, wait: bool = False) -> NoReturn:
    if speak:
        print(f"charmlike: {reason}", file=sys.stderr, flush=True)
    elif wait:
        time.sleep(_TIME_FOR_RANK_0)
    raise SystemExit(FAILED)
