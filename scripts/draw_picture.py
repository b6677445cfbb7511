"""Break a venv with real torch, run `envfix doctor` on a terminal, and draw what it printed."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from html import escape
from pathlib import Path

from uv import find_uv_bin

PACKAGES = ("torch==2.11.0", "torchvision==0.25.0")
COMMAND = "doctor --gpu H100 --driver 570.86.15"
COLUMNS, CELL, LINE, MARGIN = 80, 8.4, 19, 18
STYLES = {
    "1": 'font-weight="bold"',
    "2": 'fill="#8b949e"',
    "31": 'fill="#ff7b72"',
    "32": 'fill="#7ee787"',
    "33": 'fill="#e3b341"',
    "36": 'fill="#79c0ff"',
}


def record(project: str) -> str:
    """The only edit to the output is a shorter name for the temporary folder."""
    env = {"TERM": "xterm", "COLUMNS": str(COLUMNS), "PATH": os.defpath}
    env |= {name: value for name, value in os.environ.items() if name == "ENVFIX_TORCH_INDEX"}
    uv = [find_uv_bin(), "--quiet", "--directory", project]
    subprocess.run([*uv, "venv", "--python", os.environ.get("ENVFIX_PYTHON", sys.executable)], check=True)
    install = [*uv, "pip", "install", "--python", ".venv"]
    subprocess.run([*install, PACKAGES[0], "numpy", "pillow"], check=True)
    subprocess.run([*install, "--no-deps", PACKAGES[1]], check=True)
    terminal, side = os.openpty()
    doctor = subprocess.Popen([sys.executable, "-m", "envfix", *COMMAND.split()], cwd=project, env=env, stdout=side)
    os.close(side)
    output = b""
    with suppress(OSError):
        while more := os.read(terminal, 1 << 16):
            output += more
    if doctor.wait() != 1:
        sys.exit("doctor did not report the fault")
    return f"\x1b[2m$ \x1b[0m\x1b[1menvfix {COMMAND}\x1b[0m\n" + output.decode().replace(project, "~/app")


def draw(output: str) -> str:
    lines = output.splitlines()
    width, height = COLUMNS * CELL + 2 * MARGIN, len(lines) * LINE + 2 * MARGIN
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:g}" height="{height}" viewBox="0 0 {width:g} {height}"'
        ' font-family="Menlo, Consolas, DejaVu Sans Mono, monospace" font-size="14" fill="#e6edf3">',
        '<rect width="100%" height="100%" rx="8" fill="#0d1117"/>',
    ]
    for row, line in enumerate(lines):
        spans = []
        for codes, styled, plain in re.findall(r"\x1b\[([\d;]+)m(.*?)\x1b\[0m|([^\x1b]+)", line):
            style = "".join(f" {STYLES[code]}" for code in codes.split(";") if code)
            spans.append(f"<tspan{style}>{escape(styled or plain, quote=False)}</tspan>")
        if spans:
            place = f'x="{MARGIN}" y="{MARGIN + 14 + row * LINE}"'
            parts.append(f'<text {place} xml:space="preserve" style="white-space:pre">{"".join(spans)}</text>')
    return "\n".join([*parts, "</svg>", ""])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(sys.argv[1]).write_text(draw(record(os.path.realpath(folder))), encoding="utf-8")
