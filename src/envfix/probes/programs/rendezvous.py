"""How the ranks of a probe without torch find each other."""

from __future__ import annotations

import os
import time


def publish(path: str, data: bytes) -> None:
    with open(f"{path}.part", "wb") as file:
        file.write(data)
    os.replace(f"{path}.part", path)


def receive(path: str) -> bytes:
    """Waits for as long as it takes: envfix ends all ranks when one fails, or at the deadline."""
    while not os.path.exists(path):
        time.sleep(0.005)
    with open(path, "rb") as file:
        return file.read()
