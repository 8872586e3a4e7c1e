"""Dynamic sparse data exchange: everybody has records for a few others, and nobody knows who has some for them.

    charmlike run +p4 apps/exchange.py --members 64 --neighbours 6

A sender reserves room in its receiver's inbox with one fetch-and-add and puts its records there. A fence ends the
round. In every round some receiver checks its inbox by replaying all the senders' choices.
"""

import argparse
import time

import numpy as np
from numpy.typing import NDArray

from charmlike import Array, Chare, Window, charm, coro

LONGEST = 8  # records from one sender to one receiver in a round


def parcels(sender: int, turn: int, members: int, neighbours: int) -> dict[int, NDArray[np.int64]]:
    random = np.random.default_rng([sender, turn])
    receivers = random.choice(members, min(neighbours, members), replace=False)
    return {int(receiver): random.integers(1 << 60, size=random.integers(1, LONGEST + 1)) for receiver in receivers}


class Member(Chare):
    @coro
    def run(self, members: int, neighbours: int, turns: int) -> tuple[float, bool]:
        me = self.thisIndex[0]
        outgoing = [parcels(me, turn, members, neighbours) for turn in range(turns)]
        received = []
        # Two inboxes take turns, so that one fence a round is enough. Each starts with its count of records.
        with Window.allocate(self, (2, 1 + members * LONGEST), np.int64) as window:
            window.fence()
            began = time.perf_counter()
            for turn in range(turns):
                inbox = window.local[turn % 2]
                start = turn % 2 * len(inbox)
                for receiver, records in outgoing[turn].items():
                    used = window.fetch_and_op(len(records), receiver, start)
                    window.put(records, receiver, start + 1 + used)
                window.fence()
                received.append(inbox[1 : 1 + inbox[0]].tolist())
                inbox[0] = 0
            seconds = time.perf_counter() - began
        checked = range(me % turns, turns, members)
        return seconds, all(sorted(received[turn]) == expected(me, turn, members, neighbours) for turn in checked)


def expected(receiver: int, turn: int, members: int, neighbours: int) -> list[int]:
    sent = (parcels(sender, turn, members, neighbours).get(receiver, ()) for sender in range(members))
    return sorted(int(record) for records in sent for record in records)


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog=args[0], description="Exchange records between random neighbours.")
    parser.add_argument("--members", type=int, default=4 * charm.numPes())
    parser.add_argument("--neighbours", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=200)
    options = parser.parse_args(args[1:])
    if min(options.members, options.neighbours, options.rounds) < 1:
        parser.error("the numbers of members, neighbours and rounds must be at least 1")

    results = Array(Member, options.members).run(options.members, options.neighbours, options.rounds, ret=True).get()
    if not all(right for _, right in results):
        charm.abort("an inbox does not hold the records that were sent to it")
    each = max(seconds for seconds, _ in results) / options.rounds
    print(f"{options.members} members, {each * 1e6:,.1f} µs a round: what arrived matches the records sent")
    charm.exit()


if __name__ == "__main__":
    charm.start(main)
