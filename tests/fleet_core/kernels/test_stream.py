import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from fleet_core.kernels.stream import KeyStream

KEY = bytes(range(32))


def test_the_stream_is_aes_of_a_big_endian_counter():
    blocks = 70_000  # more than the stream encrypts in one piece
    counters = np.zeros((blocks, 2), ">u8")
    counters[:, 1] = np.arange(blocks)
    expected = Cipher(algorithms.AES(KEY), modes.ECB()).encryptor().update(counters.tobytes())
    assert np.array_equal(KeyStream(KEY).read(4 * blocks, np.uint32), np.frombuffer(expected, "<u4"))


def test_the_stream_does_not_depend_on_how_reads_divide_it():
    stream = KeyStream(KEY)
    reads = [(3, np.uint8), (0, np.uint32), (5, np.uint16), (7, np.uint64)]
    pieces = b"".join(stream.read(count, dtype).tobytes() for count, dtype in reads)
    assert pieces == KeyStream(KEY).read(69, np.uint8).tobytes()


def test_a_read_is_the_callers_own_array():
    stream = KeyStream(KEY)
    first = stream.read(8, np.uint16)
    first[:] = 7
    stream.read(8, np.uint16)
    assert (first == 7).all()


def test_streams_without_a_key_differ():
    assert KeyStream().read(16, np.uint8).tobytes() != KeyStream().read(16, np.uint8).tobytes()
