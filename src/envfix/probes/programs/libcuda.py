"""The CUDA driver's API through ctypes, so that a GPU can be tested with neither torch nor nvcc."""

from __future__ import annotations

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p

OUT_OF_MEMORY = 2
DEVICE_UNAVAILABLE = 46
_COMPUTE_MODE, _MAJOR, _MINOR, _DMA_BUF = 20, 75, 76, 124


def loaded_file(name: str) -> str | None:
    """The mapped file whose name starts with `name`, or None."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return next((line[line.index("/") :].rstrip("\n") for line in maps if f"/{name}" in line), None)


class CudaError(RuntimeError):
    def __init__(self, call: str, code: int, text: str) -> None:
        super().__init__(f"{call}: {text} (error {code})")
        self.code = code


class Cuda:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")

    def call(self, name: str, *arguments: object) -> None:
        code = getattr(self.library, name)(*arguments)
        if code:
            text = c_char_p()
            self.library.cuGetErrorString(code, byref(text))
            raise CudaError(name, code, (text.value or b"no description").decode())

    def number(self, name: str, *arguments: object) -> int:
        value = c_int()
        self.call(name, byref(value), *arguments)
        return value.value

    def start(self) -> int:
        """Returns how many devices this process may use."""
        self.call("cuInit", 0)
        return self.number("cuDeviceGetCount")

    def name(self, device: int) -> str:
        text = ctypes.create_string_buffer(256)
        self.call("cuDeviceGetName", text, len(text), device)
        return text.value.decode()

    def capability(self, device: int) -> str:
        return ".".join(str(self.number("cuDeviceGetAttribute", part, device)) for part in (_MAJOR, _MINOR))

    def is_exclusive(self, device: int) -> bool:
        return self.number("cuDeviceGetAttribute", _COMPUTE_MODE, device) != 0

    def exports_dma_buf(self, device: int) -> bool:
        return self.number("cuDeviceGetAttribute", _DMA_BUF, device) != 0

    def reaches(self, device: int, peer: int) -> bool:
        return self.number("cuDeviceCanAccessPeer", device, peer) != 0

    def use(self, device: int) -> c_void_p:
        context = c_void_p()
        self.call("cuDevicePrimaryCtxRetain", byref(context), device)
        self.call("cuCtxSetCurrent", context)
        return context

    def release(self, device: int) -> None:
        self.call("cuDevicePrimaryCtxRelease_v2", device)

    def free_bytes(self) -> int:
        free, total = c_size_t(), c_size_t()
        self.call("cuMemGetInfo_v2", byref(free), byref(total))
        return free.value

    def allocate(self, size: int) -> c_uint64:
        address = c_uint64()
        self.call("cuMemAlloc_v2", byref(address), c_size_t(size))
        return address

    def upload(self, words: list[int], address: c_uint64 | None = None) -> c_uint64:
        """Copy 32-bit words to the GPU, into new memory unless an address is given."""
        data = (c_uint32 * len(words))(*words)
        if address is None:
            address = self.allocate(ctypes.sizeof(data))
        self.call("cuMemcpyHtoD_v2", address, data, c_size_t(ctypes.sizeof(data)))
        return address

    def download(self, address: c_uint64, count: int) -> list[int]:
        data = (c_uint32 * count)()
        self.call("cuCtxSynchronize")
        self.call("cuMemcpyDtoH_v2", data, address, c_size_t(ctypes.sizeof(data)))
        return list(data)

    def run_ptx(self, ptx: str, threads: int) -> list[int]:
        """Launch `probe(words)` with one thread per word, on words that start as 0, 1, 2 and so on."""
        module, function = c_void_p(), c_void_p()
        self.call("cuModuleLoadData", byref(module), ptx.encode())
        self.call("cuModuleGetFunction", byref(function), module, b"probe")
        words = self.upload(list(range(threads)))
        parameters = (c_void_p * 1)(ctypes.addressof(words))
        self.call("cuLaunchKernel", function, 1, 1, 1, threads, 1, 1, 0, None, parameters, None)
        return self.download(words, threads)
