"""Fixes that must be equal on all ranks, of which one node may not decide alone. Pure."""

from collections.abc import Iterable
from dataclasses import replace

from envfix.checks.engine import examine
from envfix.checks.facts import needs
from envfix.launch.variables import combine
from envfix.matrix.store import Matrix
from envfix.model.findings import Finding, Fix, VariableChange
from envfix.model.snapshot import Fleet


def resting_on_this_host(changes: Iterable[VariableChange], fleet: Fleet, matrix: Matrix) -> set[str]:
    """The variables of `job` scope whose fix does not follow from packages and variables alone.

    Every node arrives at the others by itself, and so does a report on several machines or a described one.
    """
    shared = {(one.name, one.new) for one in changes if one.scope == "job" and one.node_file is None}
    if not shared or len(fleet) > 1 or fleet[0].origin != "live":
        return set()
    anywhere = replace(fleet[0], origin="described", gpus=None, driver=None, network=None)
    derived = [change for one in examine(anywhere, matrix).findings if one.fix for change in one.fix.env]
    return {name for name, _ in shared - {(one.name, one.new) for one in (*derived, *combine(derived))}}


def within_scope(finding: Finding, fleet: Fleet, matrix: Matrix) -> Finding:
    """On one node of several, such a fix is left to whoever launches them all."""
    fix = finding.fix
    if fix and fix.kind != "manual" and needs(fleet[0], "multi-node") and resting_on_this_host(fix.env, fleet, matrix):
        summary = f"{fix.summary}, on all nodes at once: the ranks must agree, so one node does not change it alone"
        return replace(finding, fix=Fix("manual", summary, fix.commands))
    return finding
