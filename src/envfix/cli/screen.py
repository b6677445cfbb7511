"""Writing to a terminal or a pipe. All text passes through `printable`, and none is read as markup."""

import json
import os
import shutil
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from envfix.model.errors import EnvfixError, InputError
from envfix.model.text import printable, without_credentials

Span = str | tuple[str, str]
"""Text, or text and its rich style."""
_WIDEST = 100


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.interactive = stream.isatty() and os.environ.get("TERM") != "dumb"
        self.width = min(_WIDEST, max(40, shutil.get_terminal_size().columns)) if self.interactive else 80
        self._console = None
        if self.interactive and not os.environ.get("NO_COLOR"):
            from rich.console import Console

            self._console = Console(file=stream, highlight=False, soft_wrap=True)

    def line(self, *spans: Span) -> None:
        parts = [(span, "") if isinstance(span, str) else span for span in spans]
        parts = [(printable(without_credentials(text)).replace("\n", "\\n"), style) for text, style in parts]
        if self._console is None:
            encoding = self._stream.encoding or "utf-8"
            text = "".join(text for text, _ in parts).rstrip()
            print(text.encode(encoding, "backslashreplace").decode(encoding), file=self._stream, flush=True)
        else:
            from rich.text import Text

            self._console.print(Text.assemble(*parts))

    def hanging(self, lead: Span, text: str, style: str = "", indent: int | None = None) -> None:
        """`lead`, then `text` wrapped beside it. Paths and other long words stay whole."""
        used = len(lead if isinstance(lead, str) else lead[0])
        margin = " " * (used if indent is None else indent)
        first = True
        for paragraph in text.split("\n"):
            lines = textwrap.wrap(
                paragraph,
                self.width,
                initial_indent=" " * used if first else margin,
                subsequent_indent=margin,
                break_long_words=False,
                break_on_hyphens=False,
            )
            for line in lines or [""]:
                self.line(*((lead, (line[used:], style)) if first else ((line, style),)))
                first = False


def out() -> Screen:
    return Screen(sys.stdout)


def err() -> Screen:
    return Screen(sys.stderr)


def emit_json(document: object) -> None:
    print(json.dumps(document, indent=2))


def show_error(error: EnvfixError) -> dict[str, str]:
    said = {"message": without_credentials(error.message), "hint": without_credentials(error.hint)}
    screen = err()
    for number, line in enumerate(said["message"].split("\n")):
        screen.line(("error: " if number == 0 else "", "bold red"), line)
    if error.hint:
        screen.line(("hint: ", "bold cyan"), said["hint"])
    return said


class Activity:
    """A spinner on a terminal; in a log, a line for each step."""

    def __init__(self) -> None:
        self._screen = err()
        self._last = ""
        self._status = None
        if self._screen.interactive:
            from rich.console import Console

            self._status = Console(stderr=True).status("")

    def __call__(self, step: str) -> None:
        if self._status is not None:
            from rich.text import Text

            self._status.update(Text(printable(step)))
            self._status.start()
        elif step != self._last:
            self._screen.line(f"{step} ...")
        self._last = step

    def pause(self) -> None:
        if self._status is not None:
            self._status.stop()


@contextmanager
def activity() -> Iterator[Activity]:
    progress = Activity()
    try:
        yield progress
    finally:
        progress.pause()


def ask(question: str) -> bool:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to ask on; nothing was changed", "pass --yes to go ahead")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
