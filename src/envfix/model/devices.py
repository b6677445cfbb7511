"""The values of CUDA_VISIBLE_DEVICES with which people and schedulers mean "no GPU"."""

import re

_ON_PURPOSE = re.compile(r"(|-[1-9][0-9]*(,.*)?|none|void|cpu|nodevfiles)", re.I | re.S)


def hides_gpus(value: str | None) -> bool:
    return value is not None and bool(_ON_PURPOSE.fullmatch(value.strip(" \t\r\n'\"")))
