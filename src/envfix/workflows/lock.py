"""`envfix lock`."""

import importlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from envfix.emit.lock_header import VARIABLES, read_header
from envfix.emit.pylock import pylock_text
from envfix.emit.requirements import requirements_text
from envfix.formats.lockfile import requirements_pins, toml_pins
from envfix.formats.textfile import read_text, write_text
from envfix.matrix.store import Matrix, load_matrix
from envfix.model.errors import InputError
from envfix.model.lock import Image, Lock, Locked, LockFiles, LockFormat, Pinned
from envfix.model.packages import Package
from envfix.model.request import Indexes, PathLike, Progress, Request, Target, silent
from envfix.model.snapshot import Fleet
from envfix.model.text import listed, without_credentials
from envfix.resolve.sources import Sources
from envfix.workflows.lock_pins import Earlier, differences, resolve, with_earlier_reasons
from envfix.workflows.lock_request import LockRequest, command_line, read_lock_request
from envfix.workflows.lock_target import bare_fleet, python_of, target_lines, target_options

NAMES: dict[LockFormat, str] = {
    "requirements": "requirements.txt",
    "pylock": "pylock.toml",
    "pyproject": "pyproject.toml",
    "dockerfile": "Dockerfile",
}


def lock(
    request: Request | None = None,
    target: Target | None = None,
    indexes: Indexes | None = None,
    *,
    format: str | None = None,
    output: PathLike | None = None,
    upgrade: bool = False,
    check: bool = False,
    image: Image | None = None,
    ignore: Sequence[str] = (),
    progress: Progress = silent,
) -> Locked:
    """Pin the request for the target and write it to `output`: a file, a folder, or `-` to write nothing.

    The pins of an earlier lock are kept unless `upgrade`. `check` only tells whether that lock still fits.
    """
    request, image, matrix = request or Request(), image or Image(), load_matrix()
    form = _format_of(format, output)
    printing, path = output == "-", _destination(form, output)
    if printing and (check or form == "dockerfile"):
        raise InputError(f"{'--check' if check else 'a Dockerfile'} needs a file, not `--output -`")
    if image != Image() and form != "dockerfile":
        raise InputError("--base-image and --doctor-wheel are for --format dockerfile")
    if not (request.requirements or request.requirement_files):
        raise InputError("there is nothing to lock", "name requirements, as in `envfix lock torch`, or -r FILE")
    pinned_in = _beside_dockerfile(path, request) if form == "dockerfile" else path
    if not printing:
        _require_replaceable(path, request, chosen=check or (output is not None and Path(output) == path))
    fleet = bare_fleet(target or Target(), matrix)
    asked = read_lock_request(request, indexes or Indexes(), ignore, matrix, path.parent)
    earlier = Earlier() if printing else _earlier(form, pinned_in)
    kept = Earlier() if upgrade else earlier
    options = tuple(target_options(fleet))
    words = [*request.requirements, *options, *asked.words, *_format_words(form, image)]
    plan = resolve(asked, kept, fleet, matrix, progress)
    sources = Sources(matrix, asked.settings, plan.platform)
    own = {
        one.name: without_credentials(index)
        for one in plan.packages
        if one.new_variant and (index := sources.again(Package(one.name, one.version or "")).index)
    }
    named = replace(asked.named, by_package={**asked.named.by_package, **own})
    lines = tuple(target_lines(fleet))
    made = Lock(plan, python_of(fleet[0]), plan.platform, lines, options, command_line(words), named, asked.private)
    made = with_earlier_reasons(made, kept)
    rendered = _render(form, made, fleet, matrix, image, path, pinned_in)
    changed = [one for one, content in rendered.files.items() if not _holds(one, content)]
    found = list(_differences(earlier, made, str(rendered.files[pinned_in]))) if earlier.text else []
    notes = (*plan.notes, *rendered.notes, *_warnings(made, asked))
    result = Locked(form, "printed", made, str(rendered.files[path]), (), tuple(found), notes)
    if printing:
        return result
    result = replace(result, paths=tuple(map(str, dict.fromkeys((path, *rendered.files)))))
    if check:
        found += [f"{one} is missing" for one in changed if not one.exists()]
        found += [f"{one} would change" for one in changed if one.exists() and one != pinned_in]
        found += [f"{pinned_in} is empty"] * (pinned_in.exists() and not earlier.text)
        return replace(result, outcome="stale" if found else "fits", differences=tuple(found))
    for one in changed:
        content = rendered.files[one]
        write_text(one, content if isinstance(content, str) else content.decode("utf-8", "surrogateescape"))
    return replace(result, outcome="written" if changed else "unchanged")


def _format_of(given: str | None, output: PathLike | None) -> LockFormat:
    name = os.path.basename(output or "")
    if given is None:
        if name == "pyproject.toml":
            return "pyproject"
        dockerfile = re.search(r"(^|\.)(docker|container)file($|\.)", name, re.I)
        return "dockerfile" if dockerfile else "pylock" if name.endswith(".toml") else "requirements"
    if given not in NAMES:
        raise InputError(f"there is no format named {given!r}", f"the formats are {', '.join(NAMES)}")
    return given


def _destination(form: LockFormat, output: PathLike | None) -> Path:
    if output is None or output == "-":
        return Path(NAMES[form])
    is_folder = os.path.isdir(output) or os.fspath(output).endswith(("/", os.sep))
    return Path(output, NAMES[form]) if is_folder else Path(output)


def _is_input(path: Path, request: Request) -> bool:
    return os.path.realpath(path) in map(os.path.realpath, (*request.requirement_files, *request.constraint_files))


def _is_foreign(path: Path) -> bool:
    text = read_text(path, "lock") if path.is_file() else ""
    return bool(text.strip()) and not read_header(text).sections


def _require_replaceable(path: Path, request: Request, *, chosen: bool) -> None:
    if _is_input(path, request):
        raise InputError(f"the lock would overwrite {path}, which it is made from", "name another file with --output")
    if not chosen and _is_foreign(path):
        raise InputError(f"{path} is there, and envfix did not write it", "name it, or another file, with --output")


def _beside_dockerfile(path: Path, request: Request) -> Path:
    """Dockerfile.gpu gets requirements.gpu.txt, and a file of the user's own is left alone."""
    flavour = re.sub(r"\.?(docker|container)file", "", path.name, flags=re.I).strip(".")
    stem = "requirements" + f".{flavour}" * bool(flavour)
    usual, other = path.with_name(f"{stem}.txt"), path.with_name(f"{stem}.lock.txt")
    if _is_input(usual, request) or _is_foreign(usual):
        _require_replaceable(other, request, chosen=False)
        return other
    return usual


def _format_words(form: LockFormat, image: Image) -> Iterator[str]:
    wheel = image.doctor_wheel and os.path.basename(image.doctor_wheel)
    chosen = {"--format": form != "requirements" and form, "--base-image": image.base, "--doctor-wheel": wheel}
    return (word for option, value in chosen.items() if value for word in (option, value))


def _earlier(form: LockFormat, path: Path) -> Earlier:
    text = read_text(path, "lock") if path.is_file() else ""
    pins = toml_pins(path) if text and form == "pylock" else requirements_pins(text)
    return Earlier(text, read_header(text), pins)


def _render(
    form: LockFormat, made: Lock, fleet: Fleet, matrix: Matrix, image: Image, path: Path, pinned_in: Path
) -> LockFiles:
    if form == "pylock":
        return LockFiles({path: pylock_text(made, path.parent.resolve())})
    if form == "requirements":
        return LockFiles({path: requirements_text(made)})
    dockerfile = importlib.import_module("envfix.workflows.dockerfile").dockerfile
    others = dockerfile(made, fleet, matrix, image, path=path, requirements=pinned_in)
    return LockFiles({pinned_in: requirements_text(made), **others.files}, others.notes)


def _holds(path: Path, content: str | bytes) -> bool:
    """A checkout on Windows may have changed the line ends."""
    return path.is_file() and content == (read_text(path, "lock") if isinstance(content, str) else path.read_bytes())


def _differences(earlier: Earlier, made: Lock, text: str) -> Iterator[str]:
    pins = {
        one.name: Pinned(Package(one.name, one.version or "").release, frozenset(f.sha256 for f in one.artifacts))  # type: ignore
        for one in made.plan.packages
    }
    now = Earlier(text, read_header(text), pins)
    yield from differences(earlier, now)
    if earlier.header[VARIABLES] != now.header[VARIABLES]:
        yield "the stack needs other variables"


def _warnings(made: Lock, asked: LockRequest) -> Iterator[str]:
    if local := [one.name for one in made.plan.packages if one.artifacts[0].url.startswith("file:")]:
        yield f"{listed(local)} came from files on this machine, which the target needs too"
    if made.private:
        yield f"the lock holds no credentials: give the installer those for {listed(made.private)}, as in ~/.netrc"
