"""Fixes as commands to paste, for a machine that envfix knows only from a text. Pure."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from envfix.matrix.store import Matrix
from envfix.matrix.torch import Build, WheelIndex, build_of, release
from envfix.model.findings import Finding, Fix, Intent
from envfix.model.snapshot import Snapshot
from envfix.model.versions import cuda_of, major_of
from envfix.problems.torch import DRIVER_TOO_OLD
from envfix.resolve.advice import cures, wants_switch
from envfix.resolve.select import fitting, judge_builds


def with_commands(finding: Finding, env: Snapshot, matrix: Matrix, *, index: str | None = None) -> Finding:
    """`index` is the root of the PyTorch index or of a mirror, or `none` for PyPI's builds only."""
    fix, root = finding.fix, index or matrix.rows(WheelIndex)[0].url
    if fix is None or not (fix.packages or fix.env):
        return finding
    if wants_switch(finding):
        return replace(finding, fix=_switch(finding, fix, env, matrix, root))
    commands = [command for intent in fix.packages for command in _pip(intent, env, matrix, root)]
    for change in fix.env:
        if change.node_file is not None:
            text = shlex.quote(change.node_file.strip()).replace("{hostname}", "'\"$(hostname)\"'")
            path = shlex.quote(f"/tmp/{change.new}")
            commands.append(f"echo {text} > {path}; export {change.name}={path}")
        else:
            commands.append(
                f"unset {change.name}" if change.new is None else f"export {change.name}={shlex.quote(change.new)}"
            )
    return replace(finding, fix=Fix("manual", fix.summary, fix.commands or tuple(commands)))


def _from(build: Build | None, root: str) -> list[str]:
    if build is None or root.lower() == "none":
        return []
    return ["--index-url", f"{root.rstrip('/')}/{build.variant}"]


def _switch(finding: Finding, fix: Fix, env: Snapshot, matrix: Matrix, root: str) -> Fix:
    near, best, ruled_out = env.torch.version if env.torch else None, None, env.torch and str(env.torch)
    if env.gpus or (env.driver and (finding.id == DRIVER_TOO_OLD.id or env.torch)):
        builds = [one.build for one in fitting(judge_builds((env,), matrix, near=near)) if cures(one, finding)]
        builds = [one for one in builds if one.variant != "cpu" and str(one) != ruled_out]
        # With the driver unknown, the oldest CUDA of the nearest release is the likeliest to run.
        if builds and not env.driver:
            builds = sorted(builds, key=lambda one: (one.version != builds[0].version, major_of(one.variant) != 12))
        best = next((one for one in builds if one.on_pypi or root.lower() != "none"), None)
        if builds and best is None:
            return Fix("manual", f"no build on PyPI fits; torch {builds[0]} does, from the PyTorch index")
    if best is None:
        return Fix("manual", f"{fix.summary}; `envfix matrix --gpu NAME --driver VERSION` lists them", fix.commands)
    pins = [f"{name}=={version}" for name, version in best.release.companions.items() if name in env.installed]
    command = shlex.join(["pip", "install", "--force-reinstall", f"torch=={best.version}", *pins, *_from(best, root)])
    summary = f"switch to torch {best}, built for CUDA {cuda_of(best.variant)}"
    if finding.id == DRIVER_TOO_OLD.id:
        summary += "; or keep this build and upgrade the driver"
    return Fix("manual", summary, (command,))


def _pip(intent: Intent, env: Snapshot, matrix: Matrix, root: str) -> Iterator[str]:
    name, package = intent.package, env.installed.get(intent.package)
    if intent.action == "remove":
        words = ["uninstall", "-y", name]
    elif intent.action == "reinstall":
        words = ["install", "--force-reinstall", "--no-deps", f"{name}=={package.version}" if package else name]
    elif intent.action == "match-torch":
        row = release(matrix, env.torch.version) if env.torch else None
        if env.torch is None or row is None or name not in row.companions:
            words = ["install", "--force-reinstall", "torch", name]
        else:
            build = build_of(matrix, env.torch, env.host.likely_platform)
            words = [
                "install",
                "--force-reinstall",
                "--no-deps",
                f"{name}=={row.companions[name]}",
                *_from(build, root),
            ]
    else:
        words = ["install", *["--no-deps"] * (intent.action == "override"), name + intent.specifier]
    yield shlex.join(["pip", *words])
