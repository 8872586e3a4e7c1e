import numpy as np
from numpy.typing import NDArray

def pack(table: NDArray[np.int64]) -> bytes: ...
def unpack(
    data: bytes, offset: int, rows: int, columns: int, least: list[int], greatest: list[int]
) -> tuple[NDArray[np.int64], int]: ...
