import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

from envfix.cli.main import COMMANDS, make_app
from envfix.emit.manual import generated_files

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_generated_pages_are_current():
    stale = [path for path, text in generated_files().items() if (ROOT / "docs" / path).read_text() != text]
    assert not stale, "run scripts/generate-docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings], anchor


def test_every_option_in_the_manuals_commands_exists():
    commands = get_command(make_app()).commands
    lines = [
        line
        for page in PAGES
        for line in re.findall(rf"\benvfix ((?:{'|'.join(COMMANDS)})\b[^`\n#|)\"\\]*)", page.read_text())
    ]
    assert len(lines) > 40
    for line in lines:
        name, *words = shlex.split(line.partition(" -- ")[0].replace("'", ""))
        options = {option for parameter in commands[name].params for option in parameter.opts}
        assert {word.partition("=")[0].rstrip(".,;:") for word in words if word.startswith("--")} <= {*options, "--"}, (
            line
        )


def test_the_librarys_example_runs(capsys):
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/reference.md").read_text(), re.S)[1], {})
    assert capsys.readouterr().out.splitlines()[-1].startswith("cu12")
