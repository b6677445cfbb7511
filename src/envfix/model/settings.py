"""What the variables point at, and the files that can set them too."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ConfiguredValue:
    value: str
    source: str
    """The file and line that set it."""


@dataclass(frozen=True)
class Settings:
    nccl_conf: Mapping[str, ConfiguredValue] = field(default_factory=dict)
