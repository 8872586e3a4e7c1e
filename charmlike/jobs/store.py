"""The queue's folder and its SQLite database, which the commands, the scheduler and the shepherds all write to."""

import fcntl
import json
import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from charmlike.jobs.model import UNFINISHED, Job, JobState, PartitionState, QueueError, Settings
from charmlike.jobs.request import Request

VERSION = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE jobs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, cores INTEGER NOT NULL, timelimit REAL NOT NULL, submitted REAL NOT NULL,
    state TEXT NOT NULL, command TEXT NOT NULL, started REAL, ended REAL, status INTEGER, reason TEXT, part INTEGER
);
CREATE INDEX jobs_by_state ON jobs (state);
CREATE TABLE requests (job INTEGER PRIMARY KEY, request TEXT NOT NULL);
CREATE TABLE hosts (name TEXT PRIMARY KEY, nodes TEXT NOT NULL, fault TEXT);
CREATE TABLE partitions (id INTEGER PRIMARY KEY AUTOINCREMENT, state TEXT NOT NULL, cores TEXT NOT NULL);
CREATE TABLE taken (host TEXT, core INTEGER, part INTEGER NOT NULL, PRIMARY KEY (host, core));
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_STATES = {state.value: state for state in JobState}
_FAILURES = (JobState.FAILED, JobState.TIMEOUT)


def default_folder() -> str:
    """One for each host, since a home folder may be shared but a database's locks are not."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.environ.get("CHARMLIKE_QUEUE") or os.path.join(state, "charmlike", f"queue-{os.uname().nodename}")


def _make_private(folder: str) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    facts = os.stat(folder)
    if facts.st_uid != os.geteuid():
        raise QueueError(f"the queue in {folder} belongs to another user; set CHARMLIKE_QUEUE to a folder of your own")
    if facts.st_mode & 0o077:
        if os.listdir(folder):  # whoever could write there could have queued a job
            raise QueueError(f"other users can reach the queue's folder {folder}; check it, then `chmod 700` it")
        os.chmod(folder, 0o700)


def private_file(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o600)


class Store:
    """Job ids are `prefix` and a number. Each prefix has a database of its own."""

    def __init__(self, folder: str | os.PathLike[str] | None = None, prefix: str = "q") -> None:
        self.folder = os.path.abspath(folder or default_folder())
        self.prefix = prefix
        _make_private(self.folder)
        path = self.path(f"{prefix}.db")
        # SQLite does not wait for its locks while it changes the journal mode.
        with open(self.path("opening.lock"), "w", opener=private_file) as opening:
            fcntl.flock(opening, fcntl.LOCK_EX)
            if not os.path.exists(path):  # closing a file drops the locks of this process's other connections
                os.close(private_file(path, os.O_WRONLY))
            self._database = sqlite3.connect(path, timeout=60, isolation_level=None)
            self.execute = self._database.execute
            (version,) = self.execute("PRAGMA user_version").fetchone()
            if version == 0:
                os.makedirs(self.path("jobs"), 0o700, exist_ok=True)
                self._database.executescript(_SCHEMA)
            elif version != VERSION:
                raise QueueError(f"{path} has format version {version}; this charmlike reads {VERSION}")
        self.execute("PRAGMA secure_delete = ON")  # environments hold passwords

    def close(self) -> None:
        self._database.close()

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def file(self, job_id: str, kind: str) -> str:
        return self.path(f"jobs/{job_id}.{kind}")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self._database.in_transaction:
            yield
            return
        with self._database:
            self.execute("BEGIN IMMEDIATE")
            yield

    def note(self, name: str) -> Any:
        row = self.execute("SELECT value FROM notes WHERE name = ?", [name]).fetchone()
        return row and json.loads(row[0])

    def set_note(self, name: str, value: object) -> None:
        self.execute("REPLACE INTO notes VALUES (?, ?)", [name, json.dumps(value)])

    def settings(self) -> Settings:
        return Settings(**self.note("settings") or {})

    def add(self, request: Request, number: int | None = None) -> str:
        """A job with a `number` is another scheduler's, which keeps the request."""
        with self.transaction():
            row = (number, request.cores, request.limit, time.time(), JobState.WAITING, json.dumps(request.command))
            added = self.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, NULL, NULL, NULL)", row)
            job_id = f"{self.prefix}{added.lastrowid}"
            if number is None:
                self.execute("INSERT INTO requests VALUES (?, ?)", [added.lastrowid, json.dumps(request._asdict())])
            link = self.file(job_id, "profile")
            if os.path.islink(link) or (request.recording and os.path.exists(link)):  # from a number's earlier use
                os.unlink(link)
            if request.recording:
                os.symlink(request.recording, link)
        return job_id

    def request(self, job_id: str) -> Request:
        (text,) = self.execute("SELECT request FROM requests WHERE job = ?", [self.number(job_id)]).fetchone()
        return Request(**json.loads(text))

    def number(self, job_id: str) -> int:
        digits = job_id.removeprefix(self.prefix)
        if not digits.isdecimal() or len(digits) > 18:
            raise QueueError(f"{job_id!r} is not a job's id, such as {self.prefix}7")
        return int(digits)

    def job(self, job_id: str) -> Job:
        if jobs := self._select("number = ?", [self.number(job_id)]):
            return jobs[0]
        raise QueueError(f"there is no job {job_id}; `charmlike queue --all` lists your jobs")

    def jobs(self, states: Sequence[JobState] = UNFINISHED) -> list[Job]:
        """In the order of their submission."""
        return self._select(f"state IN ({','.join('?' * len(states))})", states)

    def jobs_to_wait_for(self) -> list[Job]:
        """The unfinished, and the failures that nobody has waited for: a job can fail before `wait` has started."""
        told = self.note("waited for") or {}
        return [job for job in self.jobs((*UNFINISHED, *_FAILURES)) if told.get(job.id) != job.submitted]

    def note_waited_for(self, jobs: Sequence[Job]) -> None:
        if failures := {job.id: job.submitted for job in jobs if job.state in _FAILURES}:  # Slurm may reuse an id
            with self.transaction():
                self.set_note("waited for", (self.note("waited for") or {}) | failures)

    def has(self, state: JobState) -> bool:
        return self.execute("SELECT 1 FROM jobs WHERE state = ? LIMIT 1", [state]).fetchone() is not None

    def _select(self, condition: str, values: Sequence[object]) -> list[Job]:
        rows = self.execute(f"SELECT * FROM jobs WHERE {condition} ORDER BY number", values).fetchall()
        commands = json.loads(f"[{','.join(row[5] for row in rows)}]")  # one call is several times as fast as many
        return [
            Job(f"{self.prefix}{row[0]}", row[1], row[2], row[3], _STATES[row[4]], command, *row[6:])
            for row, command in zip(rows, commands, strict=True)
        ]

    def move(self, job_id: str, before: Sequence[JobState], after: JobState, **columns: float | str | None) -> bool:
        """Change a job's state if it is one of `before`. Every change of state goes through here."""
        with self.transaction():
            job, number = self.job(job_id), self.number(job_id)
            if job.state not in before:
                return False
            if after not in UNFINISHED:
                columns.setdefault("ended", time.time())
                self.execute("DELETE FROM requests WHERE job = ?", [number])
            if after not in UNFINISHED or after == JobState.WAITING:
                self.move_partition(job.partition, [PartitionState.BUSY], PartitionState.READY)
                self.move_partition(job.partition, [PartitionState.DEALLOCATING], PartitionState.FREE)
            # SQLite refuses the surrogates that stand for a file name's stray bytes.
            values = [
                each.encode(errors="replace").decode() if isinstance(each, str) else each for each in columns.values()
            ]
            changes = "".join(f", {column} = ?" for column in columns)
            self.execute(f"UPDATE jobs SET state = ?{changes} WHERE number = ?", [after, *values, number])
            return True

    def move_partition(self, partition: int | None, before: Sequence[PartitionState], after: PartitionState) -> bool:
        change = f"UPDATE partitions SET state = ? WHERE id = ? AND state IN ({','.join('?' * len(before))})"
        with self.transaction():
            moved = self.execute(change, [after, partition, *before]).rowcount > 0
            if moved and after == PartitionState.FREE:
                self.execute("DELETE FROM taken WHERE part = ?", [partition])
        return moved
