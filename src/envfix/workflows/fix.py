"""`envfix fix`."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from envfix.collect.environment import find_python
from envfix.formats.inputs import record_input, recording_inputs
from envfix.install.preconditions import changeable_python
from envfix.matrix.loading import load_matrix
from envfix.model.change import Change, Result
from envfix.model.errors import EnvfixError, InputError
from envfix.model.fixed import Fixed, Outcome, Trial
from envfix.model.packages import requirement_name
from envfix.model.paths import PathLike
from envfix.model.request import Indexes, Progress, Request, Target, silent
from envfix.resolve.acceptance import require_match
from envfix.target.project import ignored
from envfix.target.saved import load_snapshot
from envfix.workflows.apply import apply
from envfix.workflows.undo import undo

if TYPE_CHECKING:
    from envfix.experiments.case import Question, Setting
    from envfix.experiments.proof import Step
    from envfix.experiments.trials import Run, Trials

DEFAULT_BUDGET = 600.0


def fix(
    command: Sequence[str],
    request: Request | None = None,
    indexes: Indexes | None = None,
    *,
    python: PathLike | None = None,
    good: PathLike | None = None,
    until: str | None = None,
    ok_after: float | None = None,
    timeout: float | None = None,
    budget: float = DEFAULT_BUDGET,
    ignore: Sequence[str] = (),
    confirm: Callable[[Fixed], bool] | None = None,
    ask: Callable[[str], bool] | None = None,
    dry_run: bool = False,
    system: bool = False,
    announce: Callable[[str], None] | None = None,
    on_trial: Callable[[Trial], None] | None = None,
    progress: Progress = silent,
) -> Fixed:
    """Find by experiment why the command fails, prove a repair, and apply it. The command runs several times.

    `confirm` may decline the proved change. `ask` answers whether torch may move and whether a guessed package may be
    installed; without it neither happens. `announce` gets the environment's Python before the first trial.
    """
    if sys.platform != "linux":
        raise InputError("envfix can run a job only on Linux")
    from envfix.experiments import account, preparation, sources
    from envfix.experiments.case import Setting
    from envfix.experiments.disks import own_temporary_folder
    from envfix.experiments.search import Search
    from envfix.experiments.trials import Trials
    from envfix.experiments.workspace import Workspace

    request, indexes, matrix = request or Request(), indexes or Indexes(), load_matrix()
    chosen = None if python is None else find_python(python, os.environ)[0]
    job = preparation.user_job(command, chosen, preparation.pass_rule(until, ok_after, timeout, budget))
    answers: dict[tuple[str, str], bool] = {}
    record: list[Trial] = []
    is_applied = False

    def ask_once(question: "Question") -> bool:
        if (question.kind, question.subject) not in answers:
            answers[question.kind, question.subject] = bool(ask and ask(question.text))
        return answers[question.kind, question.subject]

    def heard(run: "Run", result: Result | None) -> None:
        record.append(account.trial_of(len(record) + 1, run, result))
        if is_applied:
            record[-1] = replace(record[-1], change="the applied fix")
        if on_trial:
            on_trial(record[-1])

    with preparation.own_limits_raised(), own_temporary_folder(), recording_inputs() as inputs:
        for word in command:
            record_input(word.rpartition("=")[2] if word.startswith("-") else word)
        env = preparation.environment_of(job, chosen, matrix)
        executable = changeable_python(env, system=system, dry_run=True).executable
        known_good = None if good is None else load_snapshot(good)
        setting = Setting(env, matrix, request, indexes, tuple(ignored(ignore)), ask_once, progress, known_good)
        _ = setting.requested  # a bad file is reported before any trial
        if announce:
            announce(executable)
        with Workspace(setting) as workspace:
            trials = Trials(job, workspace, budget, heard, lambda: progress("running the command"))
            search = Search(setting, trials, workspace, sources.all_sources(), sources.all_guards())
            ending = search.run()
        if ending != "proved":
            return replace(account.unproved(search, ending, setting), trials=tuple(record))
        result = replace(_proved(search.steps, setting, system=system), trials=tuple(record))
        if result.outcome == "declined" and not dry_run and (confirm is None or confirm(result)):
            is_applied = True
            result = _applied(result, setting, trials, search.steps[0], system=system)
    return replace(result, plan=replace(result.plan, inputs=tuple(inputs)), trials=tuple(record))


def _proved(steps: Sequence["Step"], setting: "Setting", *, system: bool) -> Fixed:
    """`manual` where the change is not envfix's to make, and else `declined` until it is applied."""
    from envfix.experiments.account import why_manual
    from envfix.experiments.proof import combined
    from envfix.experiments.workspace import plan_of

    change = combined(steps)
    plan = plan_of(change, setting.env)
    reason = why_manual(steps, plan)
    try:
        changeable_python(setting.env, system=system, dry_run=False)
        require_match(plan, setting.env, frozenset(map(requirement_name, setting.request.replace)))
    except EnvfixError as error:
        reason = reason or error.message
    findings = tuple(dict.fromkeys(step.suspect.finding for step in steps))
    pins = tuple(
        f"{package.name}=={package.new}"
        for package in change.packages
        if package.new and not package.is_routine and package.action != "reinstall"
    )
    outcome: Outcome = "manual" if reason else "declined"
    return Fixed(outcome, plan, change.limits, findings, requirements=change.requirements or pins, reason=reason)


def _applied(proved: Fixed, setting: "Setting", trials: "Trials", first: "Step", *, system: bool) -> Fixed:
    """Apply the plan, and take it back unless the command then passes as the user starts it."""
    plan, target = proved.plan, Target(python=proved.plan.python)
    try:
        applied = apply(
            Request(replace=setting.request.replace),
            target,
            setting.indexes,
            plan=plan,
            ignore=setting.ignore,
            system=system,
            probes=bool(plan.packages),
            progress=setting.progress,
        )
    except EnvfixError as error:
        return replace(proved, outcome="manual", reason=f"applying it failed: {error.message}")
    if applied.outcome != "applied":
        return replace(proved, outcome="manual", reason=f"it was rolled back, since {applied.reason}")
    passes = False
    try:
        passes = trials.run(Change(), first.case.failure, again=True).passed
    finally:
        if not passes:
            undo(plan.python)
    if passes:
        return replace(proved, outcome="fixed", notes=applied.plan.notes)
    if plan.env:
        reason = "the command reads the variables where the environment's start-up hook cannot change them"
        return replace(proved, outcome="manual", reason=reason)
    return Fixed("flaky", reason="the change passed in a copy, but not once applied, and was taken back")
