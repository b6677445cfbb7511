"""conda's files: environment.yml, the lists that `conda list` exports, and conda-lock.yml."""

import re
from collections.abc import Mapping
from typing import Any

from envfix.formats.conda_specs import CondaRequest, channel_name, parse_spec
from envfix.formats.plain_data import list_at, mapping_at
from envfix.formats.requirements import Requirements
from envfix.formats.templates import UNKNOWN, without_templates
from envfix.formats.yaml_file import Scalar, load_documents, place_of
from envfix.model.errors import InputError
from envfix.model.packages import exact_pin
from envfix.model.paths import PathLike
from envfix.model.text import as_typed, excerpt

_SELECTOR = re.compile(r"#\s*\[([\w ()]{1,200})\]\s*$")
_SELECTORS = {
    "linux-64": "linux linux64 unix x86 x86_64",
    "linux-aarch64": "linux unix aarch64",
    "win-64": "win win64 x86 x86_64",
}
_PLATFORM_WORDS = {*" ".join(_SELECTORS.values()).split(), "osx", "osx64", "arm64", "ppc64le", "win32", "linux32"}


def conda_platform(markers: Mapping[str, str]) -> str:
    """conda's name for the platform that PEP 508's `markers` describe; linux-64 if they describe none."""
    if markers.get("sys_platform") == "win32":
        return "win-64"
    return "linux-aarch64" if markers.get("platform_machine") == "aarch64" else "linux-64"


def read_conda_file(text: str, path: PathLike, into: Requirements) -> None:
    """Put the conda packages for `into.conda_platform` in `into.conda`, and pip's in `into` itself."""
    if str(path).lower().endswith((".yml", ".yaml")) or re.search(r"^\w+:(\s|$)", text, re.M):
        _read_environment(text, path, into, into.conda_platform)
    else:
        read_package_list(text, path, into)


def _read_environment(text: str, path: PathLike, into: Requirements, platform: str) -> None:
    text, template_lines = without_templates(as_typed(text))
    documents = load_documents(_selected(text, platform), path)
    data = next((document for document in documents if isinstance(document, dict)), {})
    conda = into.conda = into.conda or CondaRequest()
    if "package" in data and "metadata" in data:
        _read_conda_lock(data, path, into, conda, platform)
        return
    if not isinstance(data.get("dependencies"), list) or len(documents) > 1:
        raise _no_environment(data, path)
    if template_lines:
        into.unfollowed.append(f"what the template at {path}, line {template_lines[0]} decides")
    channels = [channel_name(channel) for channel in list_at(data, "channels") if isinstance(channel, str)]
    conda.channels += [channel for channel in channels if channel != "nodefaults"]
    for name, value in mapping_at(data, "variables").items():
        if isinstance(value, str):
            conda.variables[str(name)] = str(value), place_of(name, path)
    for entry in data["dependencies"]:
        _read_entry(entry, path, into, conda, platform)
    conda.is_complete = _is_export(conda)
    if "pip" in data:
        into.unfollowed.append(f"the pip list of {path}, which conda ignores outside `dependencies`")


def _no_environment(data: Mapping[str, Any], path: PathLike) -> InputError:
    if "environments" in data and "packages" in data:
        return InputError(f"{path} is pixi's lock, which envfix does not read", "give the manifest beside it")
    if "requirements" in data and "package" in data:
        return InputError(f"{path} is a conda recipe", "give the environment.yml that installs the package")
    return InputError(
        f"{path} is no conda environment, nor a Kubernetes manifest",
        "the one is a single YAML document with a list under `dependencies`, and the other has an `apiVersion`",
    )


def _read_entry(entry: object, path: PathLike, into: Requirements, conda: CondaRequest, platform: str) -> None:
    if isinstance(entry, str) and re.search(r"\$[{(\w]", entry):
        if not into.lenient:
            raise InputError(f"{place_of(entry, path)} holds a template or a variable", "fill it in first")
        into.unread.append((re.sub(r"^(\S*::)?pytorch(-gpu|-cuda)?\b", "torch", entry), place_of(entry, path)))
    elif isinstance(entry, str):
        conda.specs.append(parse_spec(entry, place_of(entry, path)))
    elif isinstance(entry, list):  # an alias of a shared list
        for inner in entry:
            _read_entry(inner, path, into, conda, platform)
    for key, value in mapping_at(entry).items():
        if key == "pip" and (value is None or isinstance(value, list)):
            _read_pip_section(value or [], path, into)
        elif selector := re.fullmatch(r"sel\((\w+)\)", str(key)):
            if selector[1] in _SELECTORS[platform].split():
                _read_entry(value, path, into, conda, platform)
        else:
            raise InputError(
                f"{place_of(key, path)}: `{excerpt(str(key), 60)}:` is neither a package nor a list of pip's",
                "write a package as `- name=1.2`, and pip's as a list under `- pip:`",
            )


def _read_pip_section(entries: list[Any], path: PathLike, into: Requirements) -> None:
    """conda writes these lines to a requirements file beside the environment's."""
    lines: dict[int, list[str]] = {}
    for entry in filter(None, entries):
        if not isinstance(entry, Scalar):
            where = place_of(next(iter(entry)), path)
            raise InputError(f"{where}: an entry of the pip section is not text", "quote it, or remove the `: ` in it")
        line = re.sub(r"^(-r|--requirement)\s+file:(?!//)", r"\1 ", entry)
        lines.setdefault(entry.line, []).append(line)
        if UNKNOWN in line and not into.lenient:
            raise InputError(f"{place_of(entry, path)} holds a template", "fill it in first")
    for number, texts in lines.items():
        for text in texts:
            into.take(text, path, first_line=number)
    # conda runs `pip install -U`, so a torch that is not pinned here replaces conda's own.
    if any(wish.name == "torch" and not exact_pin(wish) for wish in into.required):
        into.flags.add("--upgrade")


def _selected(text: str, platform: str) -> str:
    """Blank the lines whose comment, such as `# [osx]` or `# [not win]`, selects another platform."""
    lines = text.split("\n")
    for index, line in enumerate(lines):
        selector = _SELECTOR.search(line[-300:]) if line.lstrip().startswith("-") else None
        if selector and _holds(selector[1], platform) is False:
            lines[index] = ""
    return "\n".join(lines)


def _holds(selector: str, platform: str) -> bool | None:
    """None for a comment that is no plain selector of platforms."""
    alternatives = [[term.split() for term in part.split(" and ")] for part in selector.split(" or ")]
    terms = [term for part in alternatives for term in part]
    if not all(term and term[-1] in _PLATFORM_WORDS and term[:-1] in ([], ["not"]) for term in terms):
        return None
    true = _SELECTORS[platform].split()
    return any(all((term[-1] in true) != (term[0] == "not") for term in part) for part in alternatives)


def _read_conda_lock(
    data: Mapping[str, Any], path: PathLike, into: Requirements, conda: CondaRequest, platform: str
) -> None:
    packages = [package for package in list_at(data, "package") if mapping_at(package).get("platform") == platform]
    if not packages:
        raise InputError(f"{path} locks nothing for {platform}", "name one of its platforms with --platform")
    conda.is_complete = True
    for package in packages:
        take_locked(package.get("url"), package.get("manager") == "conda", path, into, conda)


def take_locked(url: object, is_conda: bool, path: PathLike, into: Requirements, conda: CondaRequest) -> None:
    """Take the address of one locked file."""
    where = place_of(url, path)
    if is_conda and isinstance(url, str) and re.search(r"\.(conda|tar\.bz2)(#|$)", url):
        conda.specs.append(parse_spec(url, where))
    elif release := re.search(
        r"/([\w.]+)-(\d[\w.!]*)(?:(\+|%2B)([\w.]+))?(-[^/]*\.whl|\.tar\.gz)(#|$)", str(url)[-400:]
    ):
        added = into.add(f"{release[1]}=={release[2]}" + (f"+{release[4]}" if release[4] else ""), where)
        if added and release[4]:
            into.sources[added.name] = str(url)
    else:
        into.unread.append((str(url), where))


def read_package_list(text: str, path: PathLike, into: Requirements) -> None:
    """Read a file for `conda create --file`, in which pip's packages have the build `pypi_0`."""
    conda = into.conda = into.conda or CondaRequest()
    for number, line in enumerate(as_typed(text).split("\n"), 1):
        entry, where = line.partition("#")[0].strip(), f"{path}, line {number}"
        if not entry or entry == "@EXPLICIT":
            continue
        spec = parse_spec(entry, where)
        if spec.build == "pypi_0":
            into.add(f"{spec.name}=={spec.version}", where)
        elif spec.build == "dev_0":
            into.unread.append((spec.name, where))
        else:
            conda.specs.append(spec)
    conda.is_complete = "@EXPLICIT" in text or _is_export(conda)


def _is_export(conda: CondaRequest) -> bool:
    """Nobody pins by hand all that Python itself needs."""
    return {"python", "openssl", "ca-certificates", "tk"} <= {spec.name for spec in conda.specs if spec.version}
