"""The NCCL that torch would load."""

import os

from envfix.collect.reading import Reading
from envfix.model.libraries import Library, Linking

_NCCL = "libnccl.so.2"


def read_libraries(reading: Reading) -> tuple[tuple[Library, ...] | None, Linking | None]:
    """LD_PRELOAD beats torch's RPATH, which beats LD_LIBRARY_PATH."""
    torch, environ = reading.env.torch, reading.environ
    if torch is None:
        return (), None
    preloaded = environ.get("LD_PRELOAD", "").replace(":", " ").split()
    folders = [f"{os.path.dirname(torch.path)}/nvidia/nccl/lib", f"{torch.path}/lib"]
    folders += filter(None, environ.get("LD_LIBRARY_PATH", "").split(":"))
    paths = [path for path in preloaded if "libnccl.so" in path] + [f"{folder}/{_NCCL}" for folder in folders]
    return tuple(Library(_NCCL, path) for path in paths if os.path.isfile(path))[:1], None
