"""Writing to a terminal or a pipe. All text passes through `printable`, and none is read as markup."""

import itertools
import json
import os
import re
import signal
import sys
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from envfix.model.errors import EnvfixError, InputError
from envfix.model.text import printable, without_credentials

Span = str | tuple[str, str]
"""Text, or text and its style: words of `_STYLES`."""
_STYLES = {"bold": "1", "dim": "2", "red": "31", "green": "32", "yellow": "33", "cyan": "36"}
_NARROWEST, _WIDEST = 40, 100
# A command in backticks, and the space before a version. textwrap does not break at what stands in for their spaces.
_UNBROKEN, _GLUE = re.compile(r"`[^`]{1,60}`|(?<=\w) (?=\d+\.\d)"), "\0"


def _columns(stream: TextIO) -> int:
    with suppress(KeyError, ValueError):
        return max(0, int(os.environ["COLUMNS"])) or 80
    with suppress(OSError):
        return os.get_terminal_size(stream.fileno()).columns or 80
    return 80


def _safe(text: str) -> str:
    return printable(without_credentials(text))


class Screen:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._terminal = stream.isatty()
        self.interactive = self._terminal and os.environ.get("TERM") != "dumb"
        self.width = min(_WIDEST, max(_NARROWEST, _columns(stream))) if self._terminal else 80
        # Windows' own console shows escapes as they are; Windows Terminal obeys them.
        obeys = os.name != "nt" or "WT_SESSION" in os.environ
        self._coloured = self.interactive and obeys and not os.environ.get("NO_COLOR")

    def line(self, *spans: Span) -> None:
        parts = [(span, "") if isinstance(span, str) else span for span in spans]
        text = "".join(self._styled(_safe(text).replace("\n", "\\n"), style) for text, style in parts).rstrip()
        with _spinner.out_of_the_way():
            self.write(text + "\n")

    def _styled(self, text: str, style: str) -> str:
        if not (self._coloured and style and text.strip()):
            return text
        return f"\x1b[{';'.join(_STYLES[word] for word in style.split())}m{text}\x1b[0m"

    def write(self, text: str) -> None:
        encoding = self._stream.encoding or "utf-8"
        self._stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        self._stream.flush()

    def hanging(self, lead: Span, text: str, style: str = "", indent: int | None = None) -> None:
        """`lead`, then `text` wrapped beside it. Paths and other long words stay whole."""
        used = len(lead if isinstance(lead, str) else lead[0])
        margin = " " * (used if indent is None else indent)
        first = True
        for paragraph in _safe(text).split("\n"):
            lines = textwrap.wrap(
                _UNBROKEN.sub(lambda match: match[0].replace(" ", _GLUE), paragraph),
                self.width,
                initial_indent=" " * used if first else margin,
                subsequent_indent=margin,
                break_long_words=False,
                break_on_hyphens=False,
            )
            for line in [line.replace(_GLUE, " ") for line in lines] or [""]:
                self.line(*((lead, (line[used:], style)) if first else ((line, style),)))
                first = False

    def message(self, lead: Span, text: str, style: str = "") -> None:
        """Wrapped for a person, and one line in a log, where it may be searched for."""
        if self._terminal:
            self.hanging(lead, text, style, indent=2 + len(text) - len(text.lstrip(" ")))
        else:
            self.line(lead, (text, style))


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
        screen.message(("error: " if number == 0 else "", "bold red"), line)
    if error.hint:
        screen.message(("hint: ", "bold cyan"), said["hint"])
    return said


class _Spinner:
    """The terminal's last line while work goes on. It uses no escapes, so a kill leaves nothing to restore."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._stop: threading.Event | None = None
        self._step, self._drawn = "", 0

    def show(self, step: str) -> None:
        with self._lock:
            self._step = " ".join(_safe(step).split())
            if self._stop is None:
                self._stop = threading.Event()
                self._draw(f"| {self._step}")
                threading.Thread(target=self._turn, args=(self._stop,), daemon=True).start()

    def hide(self) -> None:
        with self.out_of_the_way():
            if self._stop is not None:
                self._stop.set()
            self._stop = None

    @contextmanager
    def out_of_the_way(self) -> Iterator[None]:
        with self._lock:
            if self._drawn:
                self._draw("")
            yield

    def _turn(self, stop: threading.Event) -> None:
        if hasattr(signal, "pthread_sigmask"):  # signals are for the thread that does the work
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        started, frames = time.monotonic(), itertools.cycle("/-\\|")
        while not stop.wait(0.15):
            seconds = int(time.monotonic() - started)
            with self._lock:
                if not stop.is_set():
                    self._draw(f"{next(frames)} {self._step}" + f" ({seconds} s)" * (seconds >= 3))

    def _draw(self, text: str) -> None:
        room = _columns(sys.stderr) - 1  # a line that wrapped could not be overwritten
        text, covered = text[:room], min(self._drawn, room)
        self._drawn = len(text)
        with suppress(OSError):  # a terminal that hung up must not stop the work
            err().write(f"\r{text:<{covered}}\r")


_spinner = _Spinner()


class Activity:
    """A spinner on a terminal; in a log, a line for each step."""

    def __init__(self) -> None:
        self._screen = err()
        self._last = ""

    def __call__(self, step: str) -> None:
        if self._screen.interactive:
            _spinner.show(step)
        elif step != self._last:
            self._screen.line(f"{step} ...")
        self._last = step

    def pause(self) -> None:
        _spinner.hide()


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
    err().write(f"{question} [y/N] ")
    answer = sys.stdin.readline()
    if not answer.endswith("\n"):
        err().line()
    return answer.strip().lower() in ("y", "yes")
