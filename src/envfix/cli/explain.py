"""`envfix explain`."""

import sys
from typing import Annotated

from typer import Argument

from envfix.cli.options import AlwaysOffline, Ignore, Json, Strict, TorchIndex
from envfix.cli.render import show_report
from envfix.cli.screen import activity, emit_json, out
from envfix.model.codec import document
from envfix.model.errors import Exit
from envfix.model.findings import Report


def command(
    files: Annotated[
        list[str] | None, Argument(metavar="FILE...", help="Logs, pasted reports or folders of them; - is stdin.")
    ] = None,
    ignore: Ignore = None,
    strict: Strict = False,
    torch_index: TorchIndex = None,
    offline: AlwaysOffline = False,
    json: Json = False,
) -> int:
    """Find the root cause in a failed job's logs or a pasted report. Uses only the text, not this machine.

    \b
    Examples:
      envfix explain slurm-4711.out
      kubectl logs job/train | envfix explain -
    """
    from envfix.workflows.explain import explain

    piped = ["-"] if sys.stdin and not sys.stdin.isatty() else []
    with activity() as progress:
        report = explain(*(files or piped), ignore=ignore or (), torch_index=torch_index, progress=progress)
    if json:
        emit_json(document("report", report))
    else:
        show_report(out(), report, _next_step(report))
    return Exit.FAILED if not report.ok or (strict and report.of("warning")) else Exit.FINE


def _next_step(report: Report) -> str:
    faults = report.of("error", "warning")
    return f"follow the fix under {faults[0].id}, where the job runs" if faults else ""
