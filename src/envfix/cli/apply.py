"""`envfix apply`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from envfix.cli.interruption import interruptible
from envfix.cli.options import Ignore, Json, Timeout, Yes, with_options
from envfix.cli.progress import activity
from envfix.cli.render import show_finding, show_next, show_note, show_probes
from envfix.cli.render_plan import as_typed, show_plan, step_without_changes
from envfix.cli.screen import Screen, ask, emit_json, err, out
from envfix.model.codec import document, encode
from envfix.model.errors import Exit
from envfix.model.plan import Applied, Plan
from envfix.model.request import Indexes, Request, Target
from envfix.model.text import without_credentials
from envfix.probes.suite import DEFAULT_TIMEOUT
from envfix.workflows.apply import apply
from envfix.workflows.plan import load_plan


@with_options
def command(
    request: Request,
    target: Target,
    indexes: Indexes,
    plan: Annotated[str | None, Option(metavar="FILE", help="Apply a saved plan.")] = None,
    yes: Yes = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and stop.")] = False,
    no_undo: Annotated[bool, Option("--no-undo", help="Keep no backup once verified, for images.")] = False,
    no_verify: Annotated[bool, Option("--no-verify", help="Run no probes; the checks still guard the result.")] = False,
    system: Annotated[bool, Option("--system", help="Change a Python that the system manages (PEP 668).")] = False,
    no_project: Annotated[
        bool, Option("--no-project", help="Leave a uv project's pyproject.toml and uv.lock alone.")
    ] = False,
    timeout: Timeout = DEFAULT_TIMEOUT,
    ignore: Ignore = None,
    json: Json = False,
) -> int:
    """Plan, ask, change and verify; roll back if the result is worse.

    \b
    Examples:
      envfix apply
      envfix apply --yes torch --gpu H200 --driver 550.163.01
    """
    screen = err() if json else out()
    shown: list[str] = []
    with interruptible(), activity() as progress:

        def confirm(made: Plan) -> bool:
            progress.pause()
            show_plan(screen, made)
            shown.extend(made.notes)
            return yes or ask("Apply this plan?")

        applied = apply(
            request,
            target,
            indexes,
            plan=load_plan(plan) if plan else None,
            ignore=ignore or (),
            confirm=confirm,
            dry_run=dry_run,
            undoable=not no_undo,
            system=system,
            project=not no_project,
            probes=not no_verify,
            timeout=timeout,
            progress=progress,
        )
    if json:
        result = encode(applied)
        del result["plan"]
        edits = tuple(replace(edit, text=without_credentials(edit.text)) for edit in applied.plan.edits)
        emit_json(document("plan", replace(applied.plan, edits=edits)) | result)
    _show(screen, applied, shown, undoable=not no_undo)
    if applied.outcome in ("dry-run", "unchanged"):
        show_next(screen, step_without_changes(applied.plan, target) if applied.plan.empty else as_typed("apply"))
    return Exit.FINE if applied.ok else Exit.FAILED


def _show(screen: Screen, applied: Applied, shown_notes: list[str], *, undoable: bool) -> None:
    if applied.outcome in ("dry-run", "unchanged"):
        show_plan(screen, applied.plan)
        return
    show_probes(screen, [probe for probe in applied.probes if probe.status != "skipped"])
    for note in applied.plan.notes:
        if note not in shown_notes:
            show_note(screen, note)
    if applied.outcome == "declined":
        screen.line("Nothing was changed.")
    elif applied.outcome == "rolled-back":
        screen.hanging(("Rolled back: ", "bold red"), applied.reason, indent=2)
        screen.line("The environment is as it was.")
    else:
        for finding in applied.remaining:
            show_finding(screen, finding)
        _show_broken(screen, applied)
        undo_hint = " `envfix undo` takes it back." if undoable else ""
        screen.line((_verdict(applied), "bold green" if applied.ok else "bold"), undo_hint)


def _show_broken(screen: Screen, applied: Applied) -> None:
    broken = {
        name: cause for probe in applied.probes if probe.status == "failed" for name, cause in probe.broken.items()
    }
    for name, cause in broken.items():
        screen.hanging(("Still broken: ", "bold red"), f"{name} does not import: {cause}", indent=2)
    if broken:
        screen.line("`envfix fix -- YOUR COMMAND` searches for a cure by experiment.")


def _verdict(applied: Applied) -> str:
    verdict = "Applied"
    if applied.verified:
        on_gpu = any(probe.on_gpu and probe.status == "passed" for probe in applied.probes)
        verdict += " and verified" if on_gpu else " and verified without a GPU"
    return f"{verdict}." if applied.ok else f"{verdict}, but problems remain."
