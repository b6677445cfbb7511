"""The snapshot that a change would produce, for the checks to judge. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from envfix.model.packages import Package, Torch
from envfix.model.plan import PackageChange
from envfix.model.snapshot import Snapshot


def outcome(env: Snapshot, changes: Sequence[PackageChange], torch: Torch | None) -> Snapshot:
    changed = {change.name for change in changes}
    new = [Package(one.name, one.version or one.new, variant=one.new_variant) for one in changes if one.new]
    kept = [package for package in env.packages or () if package.name not in changed]
    return replace(env, packages=(*new, *kept), torch=torch)
