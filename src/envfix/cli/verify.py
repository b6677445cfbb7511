"""`envfix verify`."""

from typing import Annotated

from typer import Option

from envfix.cli.options import AlwaysOffline, Features, Ignore, Json, Python, Strict, Timeout, with_options
from envfix.cli.render import show_finding, show_probes
from envfix.cli.screen import activity, emit_json, out
from envfix.model.codec import document
from envfix.model.errors import Exit
from envfix.probes.suite import DEFAULT_TIMEOUT
from envfix.workflows.verify import verify


@with_options
def command(
    python: Python = None,
    quick: Annotated[bool, Option("--quick", help="Leave torch out.")] = False,
    only: Annotated[list[str] | None, Option(metavar="NAME", help="Run only this probe. Repeats.")] = None,
    require_gpu: Annotated[bool, Option("--require-gpu", help="Fail unless a probe ran on a GPU.")] = False,
    bandwidth: Annotated[
        bool, Option("--bandwidth", help="Also measure NCCL's bus bandwidth, and name its transport.")
    ] = False,
    features: Features = None,
    ignore: Ignore = None,
    strict: Strict = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    offline: AlwaysOffline = False,
    json: Json = False,
) -> int:
    """Prove the environment with real kernels and collectives.

    \b
    Examples:
      envfix verify --require-gpu
      envfix verify --only nccl
      envfix verify --quick --bandwidth
    """
    names = [name for entry in only or () for name in entry.split(",")]
    with activity() as progress:
        result = verify(
            python,
            only=names,
            quick=quick,
            require_gpu=require_gpu,
            bandwidth=bandwidth,
            features=features or (),
            ignore=ignore or (),
            timeout=timeout,
            progress=progress,
        )
    if json:
        emit_json(document("probes", result))
    else:
        screen = out()
        show_probes(screen, result.probes)
        screen.line()
        for finding in result.findings:
            show_finding(screen, finding)
        tally = ", ".join(f"{len(result.named(status))} {status}" for status in ("passed", "failed", "skipped"))
        screen.line((f"Probes: {tally}.", "bold"))
    warned = any(finding.severity == "warning" for finding in result.findings)
    return Exit.FINE if result.ok and not (strict and warned) else Exit.FAILED
