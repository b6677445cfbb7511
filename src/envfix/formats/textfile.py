"""Users' text files, in whatever encoding their editor or shell chose."""

import json
import os
from contextlib import suppress
from pathlib import Path

from envfix.formats.inputs import record_input
from envfix.model.errors import InputError, WorkError
from envfix.model.paths import PathLike
from envfix.model.text import excerpt

SIZE_LIMIT = 16 * 2**20


def read_text(path: PathLike, what: str) -> str:
    """The file's text with `\\n` line ends. `what` names its role in messages.

    Despite its module, `detect_encoding` suits any text: it tells UTF-8, -16 and -32 apart by the first four bytes.
    """
    record_input(path)
    try:
        with open(path, "rb") as file:
            data = file.read(SIZE_LIMIT + 1)
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"cannot read the {what} {os.fspath(path)!r}: no file can have that name") from error
    if len(data) > SIZE_LIMIT:
        raise InputError(f"the {what} {path} is over the limit of {SIZE_LIMIT // 2**20} MiB")
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def parse_json(text: str, path: PathLike, what: str) -> object:
    if not text.strip():
        raise InputError(f"the {what} {path} is empty", "make the file again")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"the {what} {path} {_describe_fault(error)}", "make the file again, with --output") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"the {what} {path} is not JSON that envfix wrote: {error}") from error


def _describe_fault(error: json.JSONDecodeError) -> str:
    text, rest = error.doc.strip(), excerpt(error.doc[error.pos : error.pos + 5000].partition("\n")[0], 40)
    if not text.startswith("{"):
        return f"is not JSON: line {error.lineno} has {rest!r}"
    if error.msg == "Extra data":
        return f"goes on after its JSON: line {error.lineno} has {rest!r}"
    if not error.doc[error.pos :].strip() or not text.endswith("}") or error.msg.startswith("Unterminated"):
        return f"is cut short at line {error.lineno}"
    return f"is not valid JSON ({error.msg}) at line {error.lineno}, column {error.colno}"


def _copy_owner_and_mode(old: Path, new: Path) -> None:
    status = old.stat()
    if hasattr(os, "chown"):
        # Only root can give a file away, but any member of its group can keep the group.
        for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
            with suppress(OSError):
                os.chown(new, owner, group)
    new.chmod(status.st_mode)


def write_text(path: PathLike, text: str) -> None:
    """Write a temporary file and rename it, so that neither a reader nor a full disk leaves half a file in view."""
    target = Path(path)
    try:
        if target.exists() and not target.is_file():
            target.write_text(text, encoding="utf-8")
            return
        target = target.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{target.name}.{os.urandom(4).hex()}")
        try:
            temporary.write_bytes(text.encode("utf-8", "surrogateescape"))
            if target.exists():
                _copy_owner_and_mode(target, temporary)
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise WorkError(f"cannot write {path}: {error.strerror}") from error
