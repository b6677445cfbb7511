"""Which of the things that a log shows came first in cause, whatever their order in time."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from envfix.logs.findings import finding_of
from envfix.logs.reading import ANY_EXCEPTION, Reading, Sighting
from envfix.matrix.store import Matrix
from envfix.matrix.symptoms import symptoms
from envfix.model.findings import SEVERITIES, Evidence, Finding
from envfix.model.snapshot import Snapshot
from envfix.problems.catalogue import Layer, catalogue
from envfix.problems.job import stops_job
from envfix.problems.logs import CAUSE_NOT_SHOWN, PROGRAM_ERROR

_ROLES = ("cause", "program", "unclear", "consequence")
_MOST_FOLDED, _MOST_PROGRAM_ERRORS = 4, 2
_FOLDED_WIDTH = 150


@dataclass
class _Seen:
    sighting: Sighting
    finding: Finding
    role: str


def _order(matrix: Matrix) -> dict[str, int]:
    return {symptom.id: index for index, symptom in enumerate(symptoms(matrix))}


def _applicable(reading: Reading, matrix: Matrix) -> list[Sighting]:
    """For each message, the most exact symptom whose conditions hold; in the order of the logs."""
    shown = reading.cues | {name for name, _ in reading.sightings}
    order = matrix.derived(_order)
    kept: list[Sighting] = []
    for one in sorted(reading.sightings.values(), key=lambda s: (_ROLES.index(s.symptom.role), order[s.symptom.id])):
        holds = (not one.symptom.beside or shown & {*one.symptom.beside}) and not shown & {*one.symptom.unless}
        if holds and not any(one.is_near(other) for other in kept):
            kept.append(one)
    return [one for one in reading.sightings.values() if any(one is other for other in kept)]


def _confirmed(sighting: Sighting, own: Finding, predicted: Sequence[Finding]) -> Finding | None:
    """A check's finding that accounts for the message. It knows more than the message does."""
    for problem in (own.id, *sighting.symptom.explained_by):
        for one in predicted:
            other_subject = problem == own.id and own.subject and one.subject and own.subject != one.subject
            if one.id == problem and not other_subject and (one.severity != "note" or problem == own.id):
                # A check's own detail is a remark on its evidence, and may leave the message unexplained.
                remark = problem == own.id and one.detail not in (own.detail, catalogue()[problem].explanation)
                detail = f"{own.detail} {one.detail}" if remark else one.detail
                return replace(one, severity=min(one.severity, own.severity, key=SEVERITIES.index), detail=detail)
    return None


def _seen(
    sightings: list[Sighting],
    env: Snapshot,
    stated: Snapshot,
    matrix: Matrix,
    predicted: Sequence[Finding],
    ignore: Collection[str],
) -> Iterator[_Seen]:
    for sighting in sightings:
        own = finding_of(sighting, env, stated, matrix) if sighting.symptom.role != "consequence" else None
        if own is None or own.id in ignore:
            continue
        checked = _confirmed(sighting, own, predicted)
        role = "cause" if checked else "program" if own.id == PROGRAM_ERROR.id else sighting.symptom.role
        finding = checked or own
        evidence = (sighting.evidence(), *finding.evidence)
        yield _Seen(sighting, replace(finding, evidence=evidence, hosts=tuple(sighting.hosts)), role)


def _folded(sightings: Sequence[Sighting]) -> tuple[Evidence, ...]:
    quotes = {one.text: one.evidence("then") for one in sightings}
    return tuple(
        replace(quote, text=text[:_FOLDED_WIDTH] + "..." * (len(text) > _FOLDED_WIDTH))
        for text, quote in list(quotes.items())[:_MOST_FOLDED]
    )


def _merged(seen: Sequence[_Seen]) -> list[Finding]:
    """One finding for each problem: its further messages are evidence."""
    merged: dict[str, Finding] = {}
    for one in seen:
        key = one.finding.id + one.finding.subject * (catalogue()[one.finding.id].layer == Layer.PACKAGES)
        first = merged.setdefault(key, one.finding)
        if first is not one.finding and len(first.evidence) < _MOST_FOLDED:
            hosts = tuple(dict.fromkeys(first.hosts + one.finding.hosts))
            merged[key] = replace(first, evidence=(*first.evidence, one.sighting.evidence("also")), hosts=hosts)
    return list(merged.values())


def in_causal_order(
    reading: Reading,
    env: Snapshot,
    matrix: Matrix,
    *,
    predicted: Sequence[Finding],
    unconfirmed: Sequence[Finding],
    ignore: Collection[str] = (),
    stated: Snapshot | None = None,
) -> tuple[Finding, ...]:
    """`predicted` is what the checks found, and `unconfirmed` what to report of that if no message bears it out.

    `stated` is `env` without what was only assumed.
    """
    sightings = _applicable(reading, matrix)
    seen = list(_seen(sightings, env, stated or env, matrix, predicted, ignore))
    order = matrix.derived(_order)
    causes = [one for one in seen if one.role == "cause"]
    causes.sort(
        key=lambda one: (SEVERITIES.index(one.finding.severity), catalogue()[one.finding.id].layer > Layer.DRIVER)
    )
    fatal = [one for one in causes if one.finding.severity == "error"]
    programs = [one for one in seen if one.role == "program"]
    unclear = sorted((one for one in seen if one.role == "unclear"), key=lambda one: order[one.sighting.symptom.id])
    # A known mistake of the program accounts for the rest. Any other exception does so only if it came first.
    known = [one for one in programs if one.sighting.symptom.id != ANY_EXCEPTION]
    if not known and unclear:
        programs = [one for one in programs if not any(one.sighting.follows(other.sighting) for other in unclear)]
    reported = [*causes, *(known or ([] if fatal else programs))[:_MOST_PROGRAM_ERRORS]]
    told = {one.finding.key for one in causes}
    checks = [one for one in unconfirmed if one.key not in told]
    blocking = [one for one in checks if stops_job(one, env)]
    lead = _merged(fatal) or _merged([one for one in reported if one.role == "program"])
    rest = _merged([one for one in reported if one.finding.id not in {first.id for first in lead}])
    consequences = [one for one in sightings if one.symptom.role == "consequence"]
    crashed = "traceback" in reading.cues and not rest
    if not lead and unclear:
        reported.append(unclear[0])
        lead = [unclear[0].finding]
    elif not lead and (consequences or crashed) and CAUSE_NOT_SHOWN.id not in ignore:
        lead = [CAUSE_NOT_SHOWN.found("the job failed, and this log does not show why")]
    if lead:
        left = [one.sighting for one in seen if one.role != "cause" and not any(one is other for other in reported)]
        lead[0] = replace(lead[0], evidence=lead[0].evidence + _folded(left + consequences))
    # A warning that the log states outright is a likelier cause than a message that could mean anything.
    findings = [*lead, *checks, *rest] if fatal else [*blocking, *rest, *lead, *checks]
    return tuple(sorted(dict.fromkeys(findings), key=lambda one: SEVERITIES.index(one.severity)))
