"""nvcc, the host compiler and what else a build needs."""

from envfix.collect.reading import Reading
from envfix.model.toolchain import Toolchain


def read_toolchain(reading: Reading) -> Toolchain | None:
    return None
