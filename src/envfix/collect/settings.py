"""What the variables point at, and nccl.conf."""

from envfix.collect.reading import Reading
from envfix.model.settings import Settings


def read_settings(reading: Reading) -> Settings | None:
    return None
