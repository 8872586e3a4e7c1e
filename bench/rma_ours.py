"""Our side of bench/rma.py. PE 0 works on PE 1's memory, except where both take part."""

import json
import sys
from pathlib import Path

import numpy as np
from rma_timing import KEYS, LARGE, ONE_HOST, WORDS, microseconds, time_inserts, turns_for

from charmlike import Chare, Group, Window, charm, coro

sys.path.append(str(Path(__file__).parent.parent / "apps"))
from hashtable import Table

ALONE = {
    "put": "win.put(one, 1, 8); win.flush(1)",
    "strided_put": "win.put(few, 1, where); win.flush(1)",
    "get": "win.get(one, 1, 8); win.flush(1)",
    "accumulate": "win.accumulate(one, 1, 8); win.flush(1)",
    "fetch_and_op": "win.fetch_and_op(1, 1, 8); win.flush(1)",
    "compare_and_swap": "win.compare_and_swap(1, 0, 1, 8); win.flush(1)",
    "lock": "win.lock(1); win.unlock(1)",
    "lock_put": "win.lock(1); win.put(one, 1, 8); win.unlock(1)",
    "shared_lock_get": "win.lock(1, True); win.get(one, 1, 8); win.unlock(1)",
}
TOGETHER = {"fence": "win.fence()", "post_wait": "win.post(other); win.start(other); win.complete(); win.wait()"}


class Timer(Chare):
    @coro
    def __init__(self) -> None:
        me, times = charm.myPe(), {}
        with Window.allocate(self, WORDS, np.int64) as win:
            names = {"win": win, "one": np.ones(1, np.int64), "other": [1 - me]}
            names |= {"few": np.ones(64, np.int64), "where": np.s_[0:256:4]}
            if me == 0:
                times |= {case: microseconds(statement, names) for case, statement in ALONE.items()}
                for name, words in LARGE.items():
                    data, turns = np.ones(words, np.int64), turns_for(words)
                    times[f"put_{name}"] = microseconds("win.put(data, 1); win.flush(1)", names | {"data": data}, turns)
                    if ONE_HOST:
                        buffers = {"data": data.data, "copy": np.ones_like(data).data}
                        times[f"memcpy_{name}"] = microseconds("copy[:] = data", buffers, turns)
            win.fence()
            times |= {case: microseconds(statement, names) for case, statement in TOGETHER.items()}
        table = Table(self, 2 * KEYS, KEYS)
        times["hash_insert"] = time_inserts(me, table.insert, lambda: table.window.local.fill(0), table.window.fence)
        table.window.free()
        if me == 0:
            print(json.dumps(times))


if __name__ == "__main__":
    charm.start(lambda args: Group(Timer))
