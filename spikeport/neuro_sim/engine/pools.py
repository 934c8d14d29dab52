"""The flat arrays that the kernels read, as they are put together."""

from typing import Any

import numpy as np

_CACHE_LINE = 64


def round_up(size: Any, multiple: int) -> Any:
    return -(-size // multiple) * multiple


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    raw = np.zeros(size * np.dtype(dtype).itemsize + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + raw.size - _CACHE_LINE].view(dtype)


class Pool:
    """Arrays that will lie end to end in one."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.parts: dict[int, np.ndarray] = {}
        self.size = 0

    def add(self, part: np.ndarray) -> int:
        offset = self.size
        self.parts[offset] = part
        self.size += round_up(max(part.size, 1), _CACHE_LINE)
        return offset

    def join(self) -> np.ndarray:
        pool = aligned_zeros(self.size, self.dtype)
        for offset, part in self.parts.items():
            pool[offset : offset + part.size].reshape(part.shape)[...] = part
        return pool


class Pools:
    """Those of a Plan."""

    def __init__(self, integer: bool) -> None:
        self.integer = integer
        self.weights = Pool(np.int8 if integer else np.float32)
        self.tables = Pool(np.int32)
        self.parameters = Pool(np.int32 if integer else np.float32)
        self.product_weights = Pool(np.int32 if integer else np.float32)

    def join(self) -> list[np.ndarray]:
        return [
            x.join() for x in (self.weights, self.tables, self.parameters, self.product_weights)
        ]
