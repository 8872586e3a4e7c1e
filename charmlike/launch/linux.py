"""What the launcher needs from Linux beyond POSIX."""

import os
import socket
import struct
import time
from collections.abc import Iterator

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
_LINE_BUFFERED = 1
_CLOSE_ON_EXEC = 1
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434  # system calls, on every processor
_ADDRESSES = slice(23, 26)  # in a process's status: of its code and its stack
_EXIT_CODE = 49  # likewise
_PIDFD_GET_INFO = 0xC040FF0B
_PIDFD_INFO_EXIT = 8
_PIDFD_INFO = struct.Struct("=Q52xi")  # which facts are wanted or given, and the exit code


def _libc(function: str, *args: int | bytes) -> int:
    """Python from conda lacks os.memfd_create and the pidfd functions, as it is built for an old C library."""
    import ctypes

    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent ends, so that none can slip away."""
    _libc("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def signal_when_orphaned(parent: int, number: int) -> None:
    _libc("prctl", _SET_PARENT_DEATH_SIGNAL, number, 0, 0, 0)
    if os.getppid() != parent:  # the kernel sends nothing for a parent that has already gone
        os.kill(os.getpid(), number)


def line_buffer_c_output() -> None:
    """On a pipe, C's printf would hold an extension's lines back until it had a few kilobytes of them."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, _LINE_BUFFERED, ctypes.c_size_t(0))


def boot_id() -> bytes:
    return _read("/proc/sys/kernel/random/boot_id")


def closings(but: int | None) -> list[tuple[int, int]]:
    """File actions for `posix_spawn` that keep from the child all but the standard streams and one more."""
    return [(os.POSIX_SPAWN_CLOSE, fd) for fd in map(int, os.listdir("/proc/self/fd")) if fd > 2 and fd != but]


def anonymous_file(purpose: str) -> int:
    return _libc("memfd_create", f"charmlike-{purpose}".encode(), _CLOSE_ON_EXEC)


def open_process(pid: int) -> int:
    """A descriptor that stands for this very process, and is readable once it has ended."""
    return _libc("syscall", _PIDFD_OPEN, pid, 0)


def signal_process(pidfd: int, number: int) -> None:
    _libc("syscall", _PIDFD_SEND_SIGNAL, pidfd, number, 0, 0)


def abstract_address(name: str) -> str:
    return f"\0charmlike/{name}"


def trusted_peer(connection: socket.socket) -> int | None:
    """The process at the other end, if it belongs to this user. Anyone may bind or reach an abstract address."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(pid) if uid == os.geteuid() else None


def descendants(ancestor: int) -> list[int]:
    """The living processes below `ancestor`."""
    children: dict[int, list[int]] = {}
    dead = set()
    for pid in _every_process():
        if status := _status(pid):
            state, parent = status[:2]
            children.setdefault(int(parent), []).append(pid)
            if state == b"Z":
                dead.add(pid)
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return [pid for pid in found if pid not in dead]


def returncode_of(pid: int, pidfd: int) -> int | None:
    """How another's child ended. Once its parent has reaped it, only Linux 6.15 and later can tell."""
    import fcntl

    status = _status(pid)
    if status[:1] in ([b"Z"], [b"X"]) and (code := int(status[_EXIT_CODE])):  # 0 may mean that it is hidden
        return os.waitstatus_to_exitcode(code)
    try:
        given, code = _PIDFD_INFO.unpack(fcntl.ioctl(pidfd, _PIDFD_GET_INFO, _PIDFD_INFO.pack(_PIDFD_INFO_EXIT, 0)))
    except OSError:
        return None
    return os.waitstatus_to_exitcode(code) if given & _PIDFD_INFO_EXIT else None


def started_with(variable: str, value: str) -> list[int]:
    """The processes that were started with this in their environment."""
    entry = os.fsencode(f"{variable}={value}")
    return [pid for pid in _every_process() if entry in _environment(pid).split(b"\0")]


def _environment(pid: int) -> bytes:
    """It reads as empty in the middle of an exec, so wait for that. Kernel threads and zombies have no program."""
    for _ in range(200):
        before = _status(pid)[_ADDRESSES]
        environment = _read(f"/proc/{pid}/environ")
        if environment or not os.path.exists(f"/proc/{pid}/exe"):
            return environment
        if b"0" not in before and before == _status(pid)[_ADDRESSES]:  # no exec was under way: it really is empty
            break
        time.sleep(0.001)
    return b""


def _status(pid: int) -> list[bytes]:
    """The fields of /proc/PID/stat after the name; none for a process that has gone."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _every_process() -> Iterator[int]:
    return map(int, filter(str.isdigit, os.listdir("/proc")))


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def usable_cores(root: str = "") -> int:
    cores = len(os.sched_getaffinity(0))
    for group in _control_groups("cpu", root):
        words = (
            _read(f"{group}/cpu.max") or _read(f"{group}/cpu.cfs_quota_us") + _read(f"{group}/cpu.cfs_period_us")
        ).split()
        if len(words) == 2 and words[0].isdigit():
            cores = min(cores, max(1, int(words[0]) // int(words[1])))
    return cores


def usable_memory(root: str = "") -> int:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for group in _control_groups("memory", root):
        limit = (_read(f"{group}/memory.max") or _read(f"{group}/memory.limit_in_bytes")).strip()
        if limit.isdigit():
            memory = min(memory, int(limit))
    return memory


def _control_groups(controller: str, root: str) -> Iterator[str]:
    """The folders of this process's cgroup and of all above it, each of which may set a limit."""
    for line in os.fsdecode(_read(f"{root}/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        steps = path.rstrip("/").split("/")
        for depth in range(len(steps)):
            yield f"{root}/sys/fs/cgroup/{controllers}" + "/".join(steps[: depth + 1])
