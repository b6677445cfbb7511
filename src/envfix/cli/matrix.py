"""`envfix matrix`."""

from typing import Annotated

from typer import Argument, Option

from envfix.cli.options import AlwaysOffline, Ignore, Json, with_options
from envfix.cli.screen import emit_json, out
from envfix.model.codec import document
from envfix.model.errors import Exit
from envfix.model.request import Target
from envfix.workflows.matrix import list_builds

_SHOWN = 12


@with_options
def command(
    target: Target,
    requirement: Annotated[str, Argument(metavar="[REQ]", help="Such as 'torch<2.10'.")] = "torch",
    everything: Annotated[bool, Option("--all", help=f"List all of them, not the first {_SHOWN}.")] = False,
    torch_index: Annotated[str | None, Option(metavar="URL|none", help="`none` lists PyPI's builds only.")] = None,
    ignore: Ignore = None,
    offline: AlwaysOffline = False,
    json: Json = False,
) -> int:
    """List the builds of torch that fit the target, best first. Needs no network.

    \b
    Examples:
      envfix matrix --gpu V100 --driver 580
      envfix matrix 'torch<2.10' --gpu GH200 --platform linux-aarch64
    """
    found = list_builds(requirement, target, ignore=ignore or (), pypi_only=torch_index == "none")
    if json:
        emit_json(document("builds", found))
        return Exit.FINE
    screen = out()
    shown = found.builds if everything else found.builds[:_SHOWN]
    screen.line((f"{'torch':<15}{'from':<15}architectures", "bold"))
    for build in shown:
        archs = " ".join(arch.removeprefix("sm_") for arch in build.archs)
        name, source = f"{build.torch}+{build.variant}", "PyPI" if build.on_pypi else "PyTorch index"
        screen.hanging(f"{name:<15}{source:<15}", archs + " (unchecked)" * (not build.checked))
        for warning in build.warnings:
            screen.hanging(("  warning: ", "yellow"), warning)
    if len(shown) < len(found.builds):
        screen.line(f"and {len(found.builds) - len(shown)} more; --all lists them")
    for note in found.notes:
        screen.line(("note: ", "bold cyan"), note)
    return Exit.FINE
