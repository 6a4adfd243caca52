"""A cryptographic stream of random words, for masks and privacy noise."""

import os
from typing import TypeVar

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

T = TypeVar("T", bound=np.generic)

_FROM_ZERO = modes.CTR(bytes(16))
_ZEROS = memoryview(bytes(1 << 20))


class KeyStream:
    """AES-CTR from a counter of zero. A key of 16, 24 or 32 bytes must serve one purpose only.

    With no key, the operating system supplies 32 bytes. The stream does not depend on how reads divide it.
    """

    def __init__(self, key: bytes | None = None) -> None:
        cipher = algorithms.AES(os.urandom(32) if key is None else key)
        self._encryptor = Cipher(cipher, _FROM_ZERO).encryptor()

    def read(self, count: int, dtype: type[T] | np.dtype[T]) -> NDArray[T]:
        """The next `count` little-endian words, in a new writable array."""
        out = np.empty(count, dtype)
        self.fill(out)
        return out

    def fill(self, out: NDArray[T]) -> None:
        """As `read`, into a flat, contiguous array that the caller uses again and again."""
        target = out.view(np.uint8).data
        for start in range(0, len(target), len(_ZEROS)):
            self._encryptor.update_into(_ZEROS[: len(target) - start], target[start:])
