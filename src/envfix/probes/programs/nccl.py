"""One rank of an all-reduce through NCCL's C API."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p

from .libcuda import Cuda
from .rendezvous import publish, receive
from .verdicts import AFTERWARDS, expect

WORDS = 1 << 14
UINT32, SUM = 3, 0


class UniqueId(ctypes.Structure):
    _fields_ = (("data", ctypes.c_ubyte * 128),)


class Nccl:
    def __init__(self, library: str) -> None:
        self.library = ctypes.CDLL(library)
        self.library.ncclGetErrorString.restype = c_char_p

    def call(self, name: str, *arguments: object) -> None:
        code = getattr(self.library, name)(*arguments)
        if code:
            reason = b""
            if hasattr(self.library, "ncclGetLastError"):
                self.library.ncclGetLastError.restype = c_char_p
                reason = self.library.ncclGetLastError(None) or b""
            text = self.library.ncclGetErrorString(code).partition(b" (run with")[0]
            raise RuntimeError(f"{name}: {b': '.join(filter(None, [text, reason])).decode(errors='replace')}")

    def version(self) -> str:
        code = c_int()
        self.call("ncclGetVersion", byref(code))
        major, rest = divmod(code.value, 10000 if code.value >= 10000 else 1000)
        return f"{major}.{rest // 100}.{rest % 100}"

    def join(self, rank: int, ranks: int, meeting: str) -> c_void_p:
        if rank == 0:
            identity = UniqueId()
            self.call("ncclGetUniqueId", byref(identity))
            publish(meeting, bytes(identity))
        communicator = c_void_p()
        self.call("ncclCommInitRank", byref(communicator), ranks, UniqueId.from_buffer_copy(receive(meeting)), rank)
        return communicator


def main(library: str, rank: int, ranks: int, device: int, meeting: str) -> dict[str, object]:
    cuda = Cuda()
    cuda.start()
    cuda.use(device)
    nccl = Nccl(library)
    communicator = nccl.join(rank, ranks, meeting)
    words = cuda.upload([word * (rank + 1) for word in range(WORDS)])
    nccl.call("ncclAllReduce", words, words, c_size_t(WORDS), UINT32, SUM, communicator, None)
    total = ranks * (ranks + 1) // 2
    expect(f"all-reduce on rank {rank}", cuda.download(words, WORDS), [word * total for word in range(WORDS)])
    AFTERWARDS.append(lambda: nccl.call("ncclCommDestroy", communicator))
    return {"detail": f"NCCL {nccl.version()} all-reduce"}
