"""Which files of `-r` are not pip's, told by their content where their name does not say."""

import re
from pathlib import Path
from typing import Literal

from envfix.formats.requirements import is_condas
from envfix.formats.textfile import read_text
from envfix.model.paths import PathLike
from envfix.model.text import as_typed

FileKind = Literal["conda", "pixi", "script", "kubernetes"]
_SCRIPT_SUFFIXES = (".sbatch", ".slurm", ".slrm", ".sh", ".bash")


def kind_of(path: PathLike) -> FileKind | None:
    """None for what pip or uv reads, and for a pipe, which can be read only once."""
    file = Path(path)
    if not file.is_file() or file.name in ("uv.lock", "poetry.lock", "setup.py", "setup.cfg"):
        return None
    text, suffix = as_typed(read_text(file, "requirements file")), file.suffix.lower()
    if suffix == ".toml":
        is_pixi = file.name == "pixi.toml" or re.search(r"^[ \t]*([\w.]+\.)?channels[ \t]*=", text, re.M)
        return "pixi" if is_pixi and (file.name == "pixi.toml" or _has_pixi_tables(file)) else None
    if suffix not in (".yml", ".yaml") and (suffix in _SCRIPT_SUFFIXES or re.search(r"^#SBATCH\b", text, re.M)):
        return "script"
    if re.search(r"""^([ -]{0,8}|\{\s{0,20})"?apiVersion"?[ ]?:""", text, re.M):
        return "kubernetes"
    if re.match(r"#! ?/\S*(/| |/env )(ba|z)?sh\b", text):
        return "script"
    return "conda" if is_condas(path, text) else None


def _has_pixi_tables(file: Path) -> bool:
    from envfix.formats.pixi import needs_project_reader, pixi_tables
    from envfix.formats.toml import read_toml

    data = read_toml(file, "project file")
    tables = pixi_tables(data)
    return tables is data or (tables is not None and not needs_project_reader(data))
