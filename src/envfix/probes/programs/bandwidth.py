"""One rank of a timed all-reduce, measured as nccl-tests does: out of place, after a warm-up, averaged over ranks."""

from __future__ import annotations

import struct
import time
from ctypes import c_size_t, c_uint32, c_uint64, c_void_p

from .libcuda import Cuda
from .nccl import SUM, UINT32, Nccl
from .verdicts import expect

FLOAT32 = 7
WARM_UPS, ROUNDS = 5, 20
CHECKED = 256


def bits(value: float) -> int:
    return int(struct.unpack("I", struct.pack("f", value))[0])


def measure(cuda: Cuda, nccl: Nccl, communicator: c_void_p, rank: int, ranks: int, size: int) -> float:
    """The seconds that one all-reduce of `size` bytes takes."""
    count = size // 4
    source, result = cuda.allocate(size), cuda.allocate(size)
    cuda.call("cuMemsetD32_v2", source, c_uint32(bits(rank + 1)), c_size_t(count))

    def timed(rounds: int) -> float:
        started = time.perf_counter()
        for _ in range(rounds):
            nccl.call("ncclAllReduce", source, result, c_size_t(count), FLOAT32, SUM, communicator, None)
        cuda.call("cuCtxSynchronize")
        return (time.perf_counter() - started) / rounds

    timed(WARM_UPS)
    microseconds = cuda.upload([max(1, round(timed(ROUNDS) * 1e6))])
    for start in (0, size // 2, size - 4 * CHECKED):
        words = cuda.download(c_uint64(result.value + start), CHECKED)
        expect(f"all-reduce on rank {rank}", words, [bits(ranks * (ranks + 1) // 2)] * CHECKED)
    nccl.call("ncclAllReduce", microseconds, microseconds, c_size_t(1), UINT32, SUM, communicator, None)
    return cuda.download(microseconds, 1)[0] / ranks / 1e6


def main(library: str, size: int, rank: int, ranks: int, device: int, meeting: str) -> dict[str, object]:
    cuda = Cuda()
    cuda.start()
    cuda.use(device)
    nccl = Nccl(library)
    communicator = nccl.join(rank, ranks, meeting)
    seconds = measure(cuda, nccl, communicator, rank, ranks, size)
    nccl.call("ncclCommDestroy", communicator)
    return {"detail": f"all-reduce of {size >> 20} MiB", "size": size, "ranks": ranks, "seconds": seconds}
