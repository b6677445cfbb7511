"""`envfix doctor`."""

import shlex

from envfix.cli.options import AlwaysOffline, Ignore, Json, Strict, TorchIndex, with_options
from envfix.cli.reporting import Format, deliver
from envfix.model.findings import Report
from envfix.model.request import Target
from envfix.workflows.doctor import doctor


@with_options
def command(
    target: Target,
    ignore: Ignore = None,
    strict: Strict = False,
    torch_index: TorchIndex = None,
    offline: AlwaysOffline = False,
    form: Format = "text",
    json: Json = False,
) -> int:
    """Show the stack and what is wrong with it. Uses no network and changes nothing.

    \b
    Examples:
      envfix doctor
      envfix doctor --python .venv --gpu H100 --driver 550.163.01
    """
    report = doctor(target, ignore=ignore or (), torch_index=torch_index)
    return deliver(report, "json" if json else form, _next_step(report, target), strict=strict)


def same_target(command: str, target: Target) -> str:
    """A command line for the same environment and machine."""
    options = [("--python", target.python), *(("--gpu", gpu) for gpu in target.gpus), ("--driver", target.driver)]
    options += [("--python-version", target.python_version), ("--platform", target.platform), ("--glibc", target.glibc)]
    options += [("--from", path) for path in target.snapshots] + [("--for", name) for name in target.features]
    return shlex.join(["envfix", command, *(str(word) for pair in options if pair[1] for word in pair)])


def _next_step(report: Report, target: Target) -> str:
    faults = report.of("error") or report.of("warning")
    if not faults:
        return same_target("verify", target) if target.is_this_machine and not target.python_version else ""
    fix = faults[0].fix
    if fix and fix.lasts:
        return same_target("plan" if target.snapshots else "apply", target)
    if fix and fix.kind != "manual":
        return "envfix run -- YOUR COMMAND"
    return fix.commands[0] if fix and fix.commands else f"follow the fix under {faults[0].id}"
