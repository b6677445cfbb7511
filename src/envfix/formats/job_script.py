"""What a Slurm batch script, or a container's command, starts and with which variables. Nothing is run."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from envfix.formats.shell import Allowance, Command, commands
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.model.text import excerpt

SIZE_LIMIT = 2**18
_DEEPEST = 4
_ARRAY = re.compile(r"^([ \t]*(?:export )?)(\w+)(\+?)=\(((?:[^()]|\([^()]*\))*)\)", re.M)
_HEREDOC = re.compile(r"""(?<!<)<<-?[ \t]*["']?([A-Za-z_]\w*)""")
_FUNCTION = re.compile(r"^[ \t]*(?:function +[\w-]+|[\w-]+ *\(\))", re.M)
_BY_RANK = ("SLURM_PROCID", "SLURM_NODEID", "SLURM_LOCALID")


@dataclass(frozen=True)
class Step:
    """One command, with the variables that it gets."""

    words: tuple[str, ...]
    line: int
    variables: Mapping[str, str]
    is_certain: bool = True
    """It runs exactly once: in no loop, condition or function."""


@dataclass
class Script:
    steps: list[Step] = field(default_factory=list)
    variable_lines: dict[str, int] = field(default_factory=dict)


def directives(text: str, path: PathLike) -> tuple[list[str], list[int]]:
    """The words of the `#SBATCH` lines, and the lines of those that sbatch ignores because a command precedes them."""
    words: list[str] = []
    ignored, has_begun = [], False
    for number, line in enumerate(text.split("\n"), 1):
        if not re.match(r"#SBATCH\s", line):
            has_begun = has_begun or (bool(line.strip()) and not line.lstrip().startswith("#"))
        elif has_begun:
            ignored.append(number)
        elif typeset := re.match(r"#SBATCH\s+([\u2010-\u2015\u2212])", line):
            raise InputError(f"{path}, line {number}: {typeset[1]} is a typographic character", "type - or --")
        else:
            try:
                words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
            except ValueError as error:
                raise InputError(f"{path}, line {number}: a quote is not closed in {excerpt(line, 60)!r}") from error
    return words, ignored


def read_script(text: str, variables: Mapping[str, str], path: PathLike, first_line: int = 1) -> Script:
    if len(text) > SIZE_LIMIT:
        raise InputError(f"the script in {path} is over the limit of {SIZE_LIMIT // 2**10} KiB")
    text = _simplified(text)
    script, exported = Script(), set(variables)
    for number, line in enumerate(text.split("\n"), first_line):
        code = re.split(r"(?:^|\s)#", line)[0]
        for name in re.findall(r"(?<![\w$-])(\w+)=", code):
            script.variable_lines[name] = number
        if re.search(r"\bexport\s", code):
            exported.update(re.findall(r"(?<![\w${=-])\w+", code))
    # A variable that is only assigned stays in the shell, unless the caller's environment already had it.
    bare = set(re.findall(r"""^[ \t]*(\w+)=(?:"[^"]*"|'[^']*'|\S*)[ \t]*(?:#.*)?$""", text, re.M))
    private = set() if re.search(r"\bset -\w*a|allexport", text) else bare - exported
    has_functions = _FUNCTION.search(text) is not None
    for step in _steps(text, variables, first_line, 0, Allowance()):
        kept = {name: value for name, value in step.variables.items() if name not in private}
        script.steps.append(replace(step, variables=kept, is_certain=step.is_certain and not has_functions))
    return script


def _simplified(text: str) -> str:
    """The same lines without here-documents, and with arrays and `unset` in forms that the shell reader follows."""
    lines, end = [], None
    for line in text.split("\n"):
        lines.append("" if end else line)
        if end:
            end = None if line.strip() == end else end
        elif not line.lstrip().startswith("#") and (opened := _HEREDOC.search(line)):
            end = opened[1]

    def as_text(array: re.Match[str]) -> str:
        items = " ".join(re.sub(r"(?:^|\s)#.*", "", array[4]).replace("\\\n", " ").split()).replace('"', "")
        earlier = f"${array[2]} " if array[3] else ""
        return f'{array[1]}{array[2]}="{earlier}{items}"' + "\n" * array[0].count("\n")

    text = re.sub(r"^([ \t]*)(?:declare(?: -[air]+)?|local|readonly) (?=\w+=)", r"\1", "\n".join(lines), flags=re.M)
    text = _ARRAY.sub(as_text, text)
    text = re.sub(r'"\$\{(\w+)\[[@*]\]\}"|\$\{(\w+)\[[@*]\]\}', lambda array: f"${{{array[1] or array[2]}}}", text)
    text = re.sub(r"\b(?:declare|typeset) -x\b", "export", text)
    text = re.sub(r"^([ \t]*)(\w+)\+=", r"\1\2=${\2}", text, flags=re.M)
    return re.sub(r"\bunset((?: +\w+)+)", lambda names: " ".join(f"{name}=$UNSET" for name in names[1].split()), text)


def _steps(
    text: str, variables: Mapping[str, str], first_line: int, depth: int, allowance: Allowance
) -> Iterator[Step]:
    for command in commands(text, variables, allowance):
        yield from unwrapped(_step(command, first_line), depth, allowance)


def _step(command: Command, first_line: int) -> Step:
    variables = {name: value for name, value in command.variables.items() if value != "$UNSET"}
    return Step(command.words, first_line + command.line, variables, not command.conditional)


def unwrapped(step: Step, depth: int = 0, allowance: Allowance | None = None) -> Iterator[Step]:
    """The commands within `bash -c` or `eval`, each after whatever starts that shell, such as `srun`."""
    words = step.words[1:] if step.words[:1] == ("exec",) else step.words
    at = next((at for at in range(len(words) - 2) if _is_shell_with_script(words[at : at + 6])), None)
    if depth >= _DEEPEST or (at is None and words[:1] != ("eval",)):
        yield from [replace(step, words=words)] if words else []
        return
    outer = words[: at or 0]
    script = " ".join(words[1:]) if at is None else next(word for word in words[at + 1 :] if not word.startswith("-"))
    # Each task has its own number, unlike the batch shell, where these are 0.
    variables = {**step.variables, **{name: f"${name}" for name in _BY_RANK if outer}}
    allowance = allowance or Allowance()
    for inner in _steps(_simplified(script), variables, step.line, depth + 1, allowance):
        allowance.spend(len(outer))
        yield replace(inner, words=(*outer, *inner.words), is_certain=step.is_certain and inner.is_certain)


def _is_shell_with_script(words: tuple[str, ...]) -> bool:
    if posixpath.basename(words[0]) not in ("sh", "bash", "zsh"):
        return False
    first_plain = next((at for at, word in enumerate(words[1:6], 1) if not word.startswith("-")), 0)
    return first_plain > 1 and any(re.fullmatch(r"-(?=\w*c)\w+", word) for word in words[1:first_plain])
