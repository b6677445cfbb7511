"""NVSHMEM, DeepEP and torchcomms, from their files."""

from envfix.collect.reading import Reading
from envfix.model.comms import Comms


def read_comms(reading: Reading) -> Comms | None:
    return None
