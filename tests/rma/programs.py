"""Seeded random programs of operations, for our windows or, given the argument "mpi4py", for that library's.

In an epoch each origin has one stripe of every target to itself, and all accumulate into the last with one operation.
So the memory and every value read are determined, and each member prints a digest of them.
"""

import hashlib
import sys

import numpy as np

SIZE, STRIPE, EPOCHS, STEPS = 3, 16, 4, 25
SEEDS = range(4)
DTYPES = (np.int64, np.float64, np.int32, np.uint16)


def play(window, rank, seed):
    dtype, digest = DTYPES[seed % len(DTYPES)], hashlib.sha256()
    ops = ["sum", "max", "min"] + ["bitwise_xor", "bitwise_or"] * (dtype != np.float64)
    for epoch in range(EPOCHS):
        common = np.random.default_rng([seed, epoch]).choice(ops)
        random = np.random.default_rng([seed, epoch, rank + 1])
        for _ in range(STEPS):
            target, count, step = random.integers([0, 1, 1], [SIZE, 6, 4]).tolist()
            first = int(random.integers(STRIPE - (count - 1) * step))
            own = (rank + epoch) % SIZE * STRIPE + first
            data, out = random.integers(4, size=count).astype(dtype), np.zeros(count, dtype)
            op = random.choice([*ops, "replace"])
            match random.integers(7):
                case 0:
                    window.put(data, target, own, step)
                case 1:
                    window.get(out, target, own, step)
                case 2:
                    window.accumulate(data, target, own, step, op)
                case 3:
                    window.get_accumulate(data, out, target, own, step, op)
                case 4:
                    window.fetch_and_op(data[:1], out[:1], target, own, op)
                case 5 if dtype != np.float64:
                    window.compare_and_swap(data[:1] + 1, data[-1:], out[:1], target, own)
                case _:
                    window.accumulate(data, target, SIZE * STRIPE + first, step, common)
            window.flush(target)
            digest.update(out)
        window.fence()
        assert window.local.any()
        digest.update(window.local)
        window.fence()
    sys.stdout.write(f"seed {seed} member {rank}: {digest.hexdigest()}\n")


class Ours:
    def __init__(self, window):
        self.window, self.local, self.flush, self.fence = window, window.local, window.flush, window.fence

    def where(self, data, first, step):
        return first if step == 1 else slice(first, first + (len(data) - 1) * step + 1, step)

    def op(self, name):
        return getattr(Reducer, name, str(name))

    def put(self, data, target, first, step):
        self.window.put(data, target, self.where(data, first, step))

    def get(self, out, target, first, step):
        self.window.get(out, target, self.where(out, first, step))

    def accumulate(self, data, target, first, step, op):
        self.window.accumulate(data, target, self.where(data, first, step), self.op(op))

    def get_accumulate(self, data, out, target, first, step, op):
        self.window.get_accumulate(data, out, target, self.where(data, first, step), self.op(op))

    def fetch_and_op(self, data, out, target, first, op):
        out[0] = self.window.fetch_and_op(data[0], target, first, self.op(op))

    def compare_and_swap(self, new, expected, out, target, first):
        out[0] = self.window.compare_and_swap(new[0], expected[0], target, first)


class Theirs:
    def __init__(self, dtype):
        self.local = np.zeros((SIZE + 1) * STRIPE, dtype)
        self.window = MPI.Win.Create(self.local, self.local.itemsize, comm=MPI.COMM_WORLD)
        self.window.Lock_all()
        self.flush = self.window.Flush

    def fence(self):
        MPI.COMM_WORLD.Barrier()
        self.window.Sync()

    def where(self, data, first, step):
        return first, 1, from_numpy_dtype(data.dtype).Create_vector(len(data), 1, step).Commit()

    def op(self, name):
        return getattr(MPI, name.replace("bitwise_", "b").upper())

    def put(self, data, target, first, step):
        self.window.Put(data, target, self.where(data, first, step))

    def get(self, out, target, first, step):
        self.window.Get(out, target, self.where(out, first, step))

    def accumulate(self, data, target, first, step, op):
        self.window.Accumulate(data, target, self.where(data, first, step), self.op(op))

    def get_accumulate(self, data, out, target, first, step, op):
        self.window.Get_accumulate(data, out, target, self.where(data, first, step), self.op(op))

    def fetch_and_op(self, data, out, target, first, op):
        self.window.Fetch_and_op(data, out, target, first, self.op(op))

    def compare_and_swap(self, new, expected, out, target, first):
        self.window.Compare_and_swap(new, expected, out, target, first)
        self.window.Flush(target)  # while the buffers are still alive


if __name__ == "__main__" and "mpi4py" in sys.argv:
    from mpi4py import MPI
    from mpi4py.util.dtlib import from_numpy_dtype

    for seed in SEEDS:
        theirs = Theirs(DTYPES[seed % len(DTYPES)])
        play(theirs, MPI.COMM_WORLD.rank, seed)
        theirs.window.Unlock_all()
        theirs.window.Free()
elif __name__ == "__main__":
    from charmlike import Array, Chare, Reducer, Window, charm, coro

    class Player(Chare):
        @coro
        def __init__(self):
            for seed in SEEDS:
                array = np.zeros((SIZE + 1) * STRIPE, DTYPES[seed % len(DTYPES)])
                window = Window.create(self, array) if seed % 2 else Window.allocate(self, array.shape, array.dtype)
                play(Ours(window), window.rank, seed)

    charm.start(lambda args: Array(Player, SIZE))
