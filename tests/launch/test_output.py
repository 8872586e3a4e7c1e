import os
import subprocess
import time
from collections import Counter

import psutil
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import run_job, start_job
from members import joined

from charmlike.launch.agent.output import Lines

LEAVE = "\nsys.exit(member.leave())"


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.text("x\n", min_size=1))))
def test_merging_keeps_each_sources_lines_whole_and_in_order(writes):
    merged = bytearray()
    lines = Lines(merged.extend)
    written = dict.fromkeys(range(4), "")
    for source, text in [*writes, *((source, "x\n") for source in written)]:
        written[source] += text.replace("x", str(source))
        lines.add(source, text.replace("x", str(source)).encode())
    shown = merged.decode().splitlines()
    assert len(shown) == sum(text.count("\n") for text in written.values())
    for source, text in written.items():
        assert [line for line in shown if str(source) in line] == text.split()


def test_lines_of_any_length_stay_whole():
    source = "for size in [10, 5000, 100_000] * 20 + [8_000_000]: print(str(pe) * size)"
    lines = run_job(joined(source + LEAVE), pes=3).lines
    sizes = {10: 20, 5000: 20, 100_000: 20, 8_000_000: 1}
    assert all(line == line[0] * len(line) for line in lines)
    assert Counter((line[0], len(line)) for line in lines) == {(pe, n): sizes[n] for pe in "012" for n in sizes}


def test_output_keeps_the_order_of_cause_and_effect():
    source = """
        import mmap
        os.ftruncate(member.transport_fd, 1)
        turn = mmap.mmap(member.transport_fd, 1)
        for step in range(pe, 240, 3):
            while turn[0] != step:
                os.sched_yield()
            print(step)
            turn[0] += 1
        sys.exit(member.leave())
    """
    assert run_job(joined(source), pes=3).lines == [str(step) for step in range(240)]


def test_bytes_pass_untouched():
    source = r"""
        sys.stdout.buffer.write(b"\xff\xfe\r\n\0"); sys.stdout.flush()
        subprocess.run("printf shell > /dev/stdout", shell=True)
        print("error", file=sys.stderr)
        finish()
    """
    result = run_job(joined(source), pes=1)
    assert (os.fsencode(result.stdout), result.stderr) == (b"\xff\xfe\r\n\0shell", "error\n")


def test_lines_from_c_come_promptly():
    with start_job(joined("import ctypes; ctypes.CDLL(None).puts(b'from C'); time.sleep(60)")) as job:
        job.wait_for("from C", 2)


def test_a_prompt_shows_at_once_and_does_not_silence_other_pes():
    source = """
        if pe == 0:
            print("got", input("name? "))
        else:
            wait_for("prompted")
            print("meanwhile")
        sys.exit(member.leave())
    """
    with start_job(joined(source), stdin=subprocess.PIPE) as job:
        job.wait_for("name? ")
        (job.folder / "prompted").touch()
        job.wait_for("meanwhile")
        job.process.stdin.write(b"Ada\n")
        job.process.stdin.flush()
        assert job.finish().lines == ["name? ", "meanwhile", "got Ada"]


def test_a_closed_pipe_ends_the_job_in_silence():
    with start_job(joined("while True: print('y')"), stdout=subprocess.PIPE) as job:
        assert job.process.stdout.readline() == b"y\n"
        job.process.stdout.close()
        assert job.finish() == (141, "", "")


def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        assert "No space left" in run_job(joined("print('y'); finish()"), stdout=full, status=1).stderr


def test_a_slow_reader_holds_the_pes_back_and_loses_nothing():
    source = "touch(f'ready{pe}')\nfor _ in range(100_000): print(str(pe) * 999)"
    with start_job(joined(source + LEAVE), stdout=subprocess.PIPE) as job:
        received = len(job.process.stdout.readline())
        time.sleep(1)  # long enough to print it all, if nothing held them back
        assert psutil.Process(job.pid).memory_info().rss < 100e6
        while data := job.process.stdout.read(1 << 20):
            received += len(data)
        assert (received, job.finish().status) == (200_000_000, 0)


def test_a_stalled_reader_does_not_keep_a_terminated_job():
    with start_job(joined("while True: print('y' * 999)"), stdout=subprocess.PIPE) as job:
        job.process.stdout.readline()
        job.process.terminate()
        assert job.finish().status == 143


def test_the_interactive_pe_has_the_terminal():
    source = joined("print(pe, os.isatty(0), os.isatty(1), file=sys.stderr)" + LEAVE)
    controller, terminal = os.openpty()
    with open(controller), open(terminal):
        result = run_job(source, args=["++interactive"], stdin=terminal, stdout=terminal)
    assert sorted(result.stderr.splitlines()) == ["0 True True", "1 False False"]
