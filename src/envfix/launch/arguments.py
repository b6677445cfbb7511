"""Reading a launcher's options, and the counts in them."""

import re
from collections.abc import Collection, Sequence

from envfix.model.errors import InputError


def read_options(words: Sequence[str], flags: Collection[str]) -> tuple[dict[str, str], list[str]]:
    """The options before the first plain word, without dashes and with `-` for `_`, and the words from there on.

    `flags` names the options that take no value, or only one that is joined to them.
    """
    options: dict[str, str] = {}
    rest = list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        if word.startswith("--"):
            name, joined, value = word[2:].partition("=")
            name = name.replace("_", "-")
        else:
            letters = word[1:]
            while len(letters) > 1 and letters[0] in flags:
                options[letters[0]], letters = "", letters[1:]
            name, joined, value = letters[0], letters[1:], letters[1:].removeprefix("=")
        if not joined and name not in flags and rest and not rest[0].startswith("--"):
            value = rest.pop(0)
        options[name] = value
    return options, rest


def count(text: str | None) -> int | None:
    """A positive number, also as a range of one (`2:2`, `2-2`)."""
    match = re.fullmatch(r"([1-9][0-9]{0,8})(?:[:-]\1)?", text or "")
    return int(match[1]) if match else None


def most(text: str | None) -> int | None:
    """The upper end of a range."""
    return count(re.split("[:-]", text or "")[-1])


def parse_parallel(text: str) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for entry in text.split(","):
        match = re.fullmatch(r"\s*([A-Za-z][\w-]*)\s*=\s*(-1|[1-9][0-9]{0,8})\s*", entry)
        if match is None or match[1] in sizes:
            raise InputError(
                f"--parallel takes each name once with a positive size, and {entry!r} is not that",
                "for example --parallel dp=8,tp=2; -1 stands for the ranks that are left",
            )
        sizes[match[1]] = int(match[2])
    return sizes
