"""Hosts for tests: each has its own network, name, mounts and monotonic clock, and runs a real sshd.

None of it touches the machine's own network, and it has no names that two runs could share.
"""

import os
import shutil
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import psutil
from jobs import wait_until

NAMES = ("login", "h1", "h2", "h3")
ADDRESSES = {name: f"10.77.0.{number}" for number, name in enumerate(NAMES, 1)}


class Network:
    """Jobs start on `login`, which holds the bridge. Give them `env`, and `ssh h1` works with no password."""

    def __init__(self, folder):
        self._folder = folder
        self._stack = ExitStack()
        self._pids = {}
        self.env = {"PATH": f"{folder}:{os.environ['PATH']}"}

    def __enter__(self):
        with ExitStack() as undo:
            undo.push(self)
            self._configure_ssh()
            for number, name in enumerate(NAMES):
                self._boot(name, clock=1000 * number)
            self.run("login", "ip link add hub type bridge; ip link set hub up")
            self.run("login", f"ip address add {ADDRESSES['login']}/24 dev hub")
            for name in NAMES[1:]:
                self.run("login", f"ip link add {name} type veth peer name eth0 netns {self._pids[name]}")
                self.run("login", f"ip link set {name} master hub up")
                self.run(name, f"ip address add {ADDRESSES[name]}/24 dev eth0; ip link set eth0 up")
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for name in self._pids:
            self.crash(name, sparing_sshd=False)
        self._stack.close()

    def on(self, name, command):
        """The command line that runs `command` on a host, in the same folder."""
        enter = f'exec nsenter --target {self._pids[name]} --net --uts --mount env -C "$PWD" "$@"'
        return ["sh", "-c", enter, "sh", *command]

    def run(self, name, script):
        subprocess.run(self.on(name, ["sh", "-ec", script]), check=True, stdin=subprocess.DEVNULL, cwd="/")

    def crash(self, name, sparing_sshd=True):
        """Kill every process of a host at one stroke."""
        ours = os.readlink(f"/proc/{self._pids[name]}/ns/net")
        assert ours != os.readlink("/proc/self/ns/net")
        spared = (self._pids[name], psutil.Process(self._pids[name]).ppid()) if sparing_sshd else ()
        doomed = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if process.pid not in spared and os.readlink(f"/proc/{process.pid}/ns/net") == ours:
                    process.suspend()
                    doomed.append(process)
        for process in doomed:
            with suppress(psutil.Error):
                process.kill()

    @contextmanager
    def lossy(self, name, percent):
        """Drop this share of the packets that come to a host, and of those that it sends."""
        chains = "".join(
            f"chain {hook} {{ type filter hook {hook} priority 0; iifname != lo oifname != lo "
            f"numgen random mod 100 <= {percent - 1} drop; }}; "
            for hook in ("prerouting", "postrouting")
        )
        self.run(name, f"nft 'table ip loss {{ {chains}}}'")
        try:
            yield
        finally:
            self.run(name, "nft delete table ip loss")

    def cut(self, name):
        """A partition: the host runs on, and nothing passes either way."""
        return self.lossy(name, 100)

    @contextmanager
    def delayed(self, name, milliseconds):
        """Delay a host's packets in each direction. Not every kernel has netem, so they take a detour."""
        near, far, side, switch = f"{name}a", f"{name}b", f"{name}side", self._folder / f"{name}.switch"
        self.run("login", f"ip link add {side} type bridge; ip link set {side} up; ip link set {name} master {side}")
        try:
            for tap, bridge in ((near, side), (far, "hub")):
                self.run("login", f"ip tuntap add {tap} mode tap; ip link set {tap} master {bridge} up")
            with ExitStack() as stack:
                self._start(stack, self.on("login", ["vde_switch", "--hub", "--tap", near, "--sock", switch]))
                wait_until((switch / "ctl").exists, what="the switch")
                self._start(stack, self.on("login", ["wirefilter", "-v", f"{switch}:tap://{far}", "-d", milliseconds]))
                yield
        finally:
            self.run("login", f"ip link set {name} master hub; for l in {near} {far} {side}; do ip link del $l; done")
            shutil.rmtree(switch, ignore_errors=True)

    @contextmanager
    def replaced(self, name, path, substitute):
        """On one host only, have another file or folder stand at `path`."""
        self.run(name, f"mount --bind '{substitute}' '{path}'")
        try:
            yield
        finally:
            self.run(name, f"umount --lazy '{path}'")

    def _start(self, stack, command):
        with open(self._folder / "log", "ab") as log:
            process = subprocess.Popen(list(map(str, command)), stdin=subprocess.PIPE, stdout=log, stderr=log, cwd="/")
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    def _boot(self, name, clock):
        folder = self._folder
        script = (
            f"hostname {name}; ip link set lo up; mount --bind {folder}/hosts /etc/hosts; "
            f"mount -t tmpfs none /run; mkdir /run/sshd; "
            f"exec {shutil.which('sshd')} -D -e -f {folder}/sshd_config -o PidFile={folder}/{name}.pid"
        )
        unshare = ["unshare", "--net", "--uts", "--mount", "--time", "--monotonic", clock, "--kill-child"]
        self._start(self._stack, [*unshare, "sh", "-ec", script])
        pid = folder / f"{name}.pid"
        self._pids[name] = int(wait_until(lambda: pid.exists() and pid.read_text(), what=f"sshd; see {folder}/log"))

    def _configure_ssh(self):
        folder = self._folder
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / "key"], check=True)
        files = {
            "hosts": "127.0.0.1 localhost\n" + "".join(f"{address} {name}\n" for name, address in ADDRESSES.items()),
            "known_hosts": f"* {(folder / 'key.pub').read_text()}",
            "sshd_config": f"HostKey {folder}/key\nAuthorizedKeysFile {folder}/key.pub\nStrictModes no\nUsePAM no\n",
            "ssh_config": f"IdentityFile {folder}/key\nUserKnownHostsFile {folder}/known_hosts\n"
            "KexAlgorithms curve25519-sha256\nHost alias\nHostName h2\n",
            "ssh": f'#!/bin/sh\nexec {shutil.which("ssh")} -F {folder}/ssh_config "$@"\n',
        }
        for name, text in files.items():
            (folder / name).write_text(text)
        (folder / "ssh").chmod(0o755)
