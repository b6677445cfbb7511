"""The connections that NCCL says it made, from its debug log."""

import re
from collections.abc import Iterable

from envfix.model.probes import Transport

LOG_CONNECTIONS = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET,P2P,SHM"}
"""The variables that make NCCL print those lines."""

# `Using network IB` is no evidence: NCCL prints it also where it never uses the network.
_CONNECTION = re.compile(
    r"NCCL INFO (?:Channel|CollNet) \d+(?:/\d+)? : [^\n]{1,80}? via (P2P|SHM|NET|COLLNET)/([^\n]*)"
)


def read_transports(lines: Iterable[str]) -> tuple[Transport, ...]:
    """Each kind once. The lines may come from many ranks, with a launcher's prefixes."""
    found = set()
    for line in lines:
        if match := _CONNECTION.search(line):
            name, *rest = match[2].strip().split("/")
            found.add(Transport(match[1], name, any(part.startswith("GDRDMA") for part in rest)))
    return tuple(sorted(found))
