"""A 3-D FFT whose transpose overlaps its computation.

    charmlike run +p4 apps/fft3d.py --size 192

Each PE starts with a slab of planes across the first axis. As soon as it has transformed a plane, it puts the plane's
rows where they belong in slabs across the second axis, and goes on to the next while they travel. After a fence, the
transform along the first axis is local. The result is checked against numpy.fft.fftn.
"""

import argparse
import time

import numpy as np
from numpy.typing import NDArray

from charmlike import Chare, Group, Window, charm, coro


def share(pe: int, size: int) -> range:
    return range(pe * size // charm.numPes(), (pe + 1) * size // charm.numPes())


def plane(number: int, size: int) -> NDArray[np.complex128]:
    return np.random.default_rng(number).standard_normal((size, 2 * size)).view(np.complex128)


class Slab(Chare):
    @coro
    def transform(self, size: int) -> tuple[float, NDArray[np.complex128]]:
        me, pes = charm.myPe(), charm.numPes()
        planes = {number: plane(number, size) for number in share(me, size)}
        with Window.allocate(self, (size, len(share(me, size)), size), np.complex128) as window:
            window.fence()
            began = time.perf_counter()
            for number, values in planes.items():
                spectrum = np.fft.fft2(values)
                for step in range(1, pes + 1):  # each begins with another target
                    target = (me + step) % pes
                    rows = share(target, size)
                    window.put(spectrum[rows.start : rows.stop], target, np.s_[number, :, :])
            window.fence()
            result = np.fft.fft(window.local, axis=0)
            return time.perf_counter() - began, result


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(prog=args[0], description="Transform a cube of complex numbers.")
    parser.add_argument("--size", type=int, default=128, help="points along each axis")
    size = parser.parse_args(args[1:]).size
    if size < 1:
        parser.error("--size must be at least 1")

    times, slabs = zip(*Group(Slab).transform(size, ret=True).get(), strict=True)
    cube = np.array([plane(number, size) for number in range(size)])
    began = time.perf_counter()
    expected = np.fft.fftn(cube)
    serial = time.perf_counter() - began
    error = np.abs(np.concatenate(slabs, axis=1) - expected).max() / np.abs(expected).max()
    if not error < 1e-12:
        charm.abort(f"the transform differs from numpy.fft.fftn by {error:.1e} of its largest value")
    print(f"{size}^3 points in {max(times):.3f} s, against {serial:.3f} s on one PE: matches the result of numpy.fft")
    charm.exit()


if __name__ == "__main__":
    charm.start(main)
