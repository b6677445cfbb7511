"""Users' text files, in whatever encoding their editor or shell chose."""

import codecs
import json
import os
from pathlib import Path

from envfix.model.errors import InputError, WorkError
from envfix.model.request import PathLike

SIZE_LIMIT = 16 * 2**20
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def encoding_of(start: bytes) -> str:
    """Go by the BOM or, without one, by the zero bytes that UTF-16 puts beside ASCII."""
    for bom, encoding in _BOMS:
        if start.startswith(bom):
            return encoding
    even, odd = start[0:512:2], start[1:512:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if zeros and zeros.count(0) > 0.8 * len(zeros) and 0 not in letters:
            return encoding
    return "utf-8"


def read_text(path: PathLike, what: str) -> str:
    """The file's text with `\\n` line ends. `what` names its role in messages."""
    try:
        with open(path, "rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from error
    if len(data) > SIZE_LIMIT:
        raise InputError(f"the {what} {path} is over the limit of {SIZE_LIMIT // 2**20} MiB")
    text = data.decode(encoding_of(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def parse_json(text: str, path: PathLike, what: str) -> object:
    if not text.strip():
        raise InputError(f"the {what} {path} is empty", "make the file again")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        cut_short = error.pos >= len(text.rstrip()) - 5 or error.msg.startswith("Unterminated")
        fault = "is cut short" if cut_short else f"is not valid JSON ({error.msg})"
        raise InputError(f"the {what} {path} {fault} at line {error.lineno}", "make the file again") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"the {what} {path} is not JSON that envfix wrote: {error}") from error


def write_text(path: PathLike, text: str) -> None:
    """Write aside and rename, so that a reader, or a full disk, never meets half a file."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_text(text, encoding="utf-8")
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        aside = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
        try:
            aside.write_bytes(text.encode("utf-8", "surrogateescape"))
            if target.exists():
                aside.chmod(target.stat().st_mode)
            aside.replace(target)
        finally:
            aside.unlink(missing_ok=True)
    except OSError as error:
        raise WorkError(f"cannot write {path}: {error.strerror}") from error
