"""Copies between GPUs, directly where they have peer access. With a bad IOMMU or ACS setting, the data is lost."""

from __future__ import annotations

from ctypes import c_size_t

from .libcuda import Cuda
from .verdicts import expect

WORDS = 1 << 14


def main(pairs: list[list[int]]) -> dict[str, object]:
    cuda = Cuda()
    cuda.start()
    direct = 0
    for number, (sender, receiver) in enumerate(pairs):
        receiving = cuda.use(receiver)
        target = cuda.upload([0] * WORDS)
        cuda.call("cuCtxSynchronize")
        sending = cuda.use(sender)
        words = list(range(number + 1, number + 1 + WORDS))
        source = cuda.upload(words)
        peers = cuda.reaches(sender, receiver)
        if peers:
            cuda.call("cuCtxEnablePeerAccess", receiving, 0)
        cuda.call("cuMemcpyPeer", target, receiving, source, sending, c_size_t(4 * WORDS))
        cuda.call("cuCtxSynchronize")
        if peers:
            cuda.call("cuCtxDisablePeerAccess", receiving)  # without NVSwitches, a GPU has eight peers at most
        direct += peers
        cuda.use(receiver)
        expect(f"a copy from GPU {sender} to GPU {receiver}", cuda.download(target, WORDS), words)
    return {"detail": f"{len(pairs)} copies between GPUs, {direct} with peer access"}
