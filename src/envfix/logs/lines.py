"""A line without what launchers and terminals add to it, and who printed it."""

import re

from envfix.model.text import without_colour

_TIME = r"\d\d:\d\d:\d\d(?:[.,]\d{1,9})?"
_PREFIX = re.compile(
    "|".join(
        (
            r"\[(?:rank|default) ?(?P<rank>\d{1,6})\]:?",  # torch, torchrun --tee
            r"\[\d{1,6},(?P<mpi>\d{1,6})\] ?<std(?:out|err)>:",  # mpirun --tag-output
            r"(?P<srun>\d{1,6}):(?= |$)",  # srun --label
            r"\([^()\n]{0,80}pid=\d{1,8}(?:, ip=(?P<ip>[\d.]{7,15}))?[^()\n]{0,40}\)",  # Ray, vLLM
            r"\[(?:pod/)(?P<pod>[\w.-]{1,100})/[\w.-]{1,64}\]",  # kubectl logs --prefix
            rf"(?:[A-Z][a-z]{{2}} \d\d? |\d{{4}}-\d\d-\d\dT){_TIME}(?:[+-][\d:]{{4,5}})? (?P<journal>[\w.-]{{1,64}}) "
            r"(?:kernel|[\w.-]{1,64}\[\d{1,8}\]):",  # journald, syslog
            rf"\d{{4}}-\d\d-\d\dT{_TIME}(?:Z|[+-]\d\d:?\d\d)(?: std(?:out|err) [FP])?",  # container runtimes, CI
            rf"(?:ERROR|WARNING|INFO) \d\d-\d\d {_TIME} \[?[\w./]{{1,80}}:\d{{1,5}}\]",  # vLLM's logger
            r"\[ ?\d{1,9}\.\d{6}\]",  # dmesg
            r"#\d{1,3} \d{1,5}\.\d{1,3}(?= )",  # docker build
            r"[\w.-]{1,64}[-_]\d{1,3} \|(?= )",  # docker compose
            r">(?= )",  # a quotation
            # pdsh. A host has a digit, unlike `error:`, and is neither a file nor an RDMA device.
            r"(?!mlx|lib|python|cuda|ib\d|eth\d|ld-)(?P<host>(?=[a-z.-]{0,40}\d)[a-z0-9][a-z0-9.-]{1,63}):(?= )",
        )
    )
)
_NCCL_HOST = re.compile(r"(?<![\w.-])([\w.-]{1,64}):\d{1,8}:\d{1,8} \[\d{1,3}\]")
_RANK = re.compile(r"\[rank ?(\d{1,6})\]", re.I)
_RANK_AFTER = re.compile(r"\) local_rank: (\d{1,6})")
_MOST_PREFIXES = 6


def cleaned(raw: bytes) -> tuple[str, str, str]:
    """The text with single spaces, then the host and the rank that its prefixes name."""
    text = raw.decode(errors="replace").replace("\0", "")
    pieces = without_colour(text).split("\r")
    lines = []
    host = rank = ""
    for piece in filter(None, (" ".join(piece.split()) for piece in pieces)):
        start = 0
        for _ in range(_MOST_PREFIXES):
            if not (match := _PREFIX.match(piece, start)):
                break
            host = host or match["host"] or match["journal"] or match["pod"] or match["ip"] or ""
            rank = match["rank"] or match["mpi"] or match["srun"] or rank
            start = match.end() + piece.startswith(" ", match.end())
        lines.append(piece[start:])
    return "\n".join(lines), host, rank


def speaker(text: str, at: int) -> tuple[str, str]:
    """The host and the rank that the message at this place names itself, also where newlines were lost."""
    lead = text[max(0, at - 250) : at]
    hosts = _NCCL_HOST.findall(lead)
    ranks = _RANK.findall(lead) or _RANK_AFTER.findall(text, at, at + 60)
    return hosts[-1] if hosts else "", ranks[-1] if ranks else ""
