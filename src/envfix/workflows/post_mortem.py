"""Why a command that `envfix run` started has failed."""

import signal
from collections.abc import Mapping, Sequence

from envfix.collect.live import collect
from envfix.matrix.store import load_matrix
from envfix.model.errors import EnvfixError
from envfix.model.findings import Finding
from envfix.model.ran import Ran
from envfix.problems.job import JOB_CRASHED
from envfix.problems.logs import CAUSE_NOT_SHOWN
from envfix.workflows.explain import explain_text


def why_it_failed(ran: Ran, environ: Mapping[str, str] | None, ignore: Sequence[str]) -> tuple[Finding, ...]:
    """From the end of its output and, given the variables that it ran with, from this machine."""
    if ran.signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGPIPE):
        return ()
    try:
        found = _explained(ran, environ, ignore) if ran.tail.strip() else ()
    except EnvfixError:  # the job's status matters more than its explanation
        found = ()
    if ran.signal == signal.SIGSEGV and not any(one.severity == "error" for one in found):
        return (JOB_CRASHED.found("the job ended with a segmentation fault (SIGSEGV), of unknown cause"), *found)
    return found


def _explained(ran: Ran, environ: Mapping[str, str] | None, ignore: Sequence[str]) -> tuple[Finding, ...]:
    env = None
    if environ is not None and ran.preflight.python:
        env = collect(ran.preflight.python, load_matrix(), environ=environ)
    findings = explain_text(ran.tail, env, ignore=ignore).findings
    return tuple(one for one in findings if one.id != CAUSE_NOT_SHOWN.id)
