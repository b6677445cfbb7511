"""`envfix undo`."""

from typing import Annotated

from typer import Option

from envfix.cli.options import AlwaysOffline, Json, Python, with_options
from envfix.cli.render import show_changes
from envfix.cli.screen import emit_json, err, out
from envfix.model.codec import document
from envfix.model.errors import Exit
from envfix.workflows.undo import undo


@with_options
def command(
    python: Python = None,
    force: Annotated[
        bool, Option("--force", help="Go on although the environment has changed since, or another host left its lock.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", hidden=True)] = False,
    offline: AlwaysOffline = False,
    json: Json = False,
) -> int:
    """Restore the state before the last apply, also after a crash. Needs no network."""
    undone = undo(python, force=force)
    screen = err() if json else out()
    if json:
        emit_json(document("undo", {"undone": undone}))
    if undone is None:
        screen.line("Nothing to undo.")
    else:
        screen.line((f"Undid the {'interrupted ' * undone.interrupted}apply of {undone.time}:", "bold"))
        show_changes(screen, undone.packages, undone.env)
    return Exit.FINE
