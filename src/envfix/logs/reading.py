"""One pass over the logs, which keeps the first sight of each symptom and whatever states a fact."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache

from envfix.formats.rank_messages import Messages
from envfix.logs.break_reader import BreakReader
from envfix.logs.facts import Facts
from envfix.logs.files import BLOCK, NotTextError, UnreadableError, log_files, name_of, read_blocks
from envfix.logs.lines import LineCleaner, speaker
from envfix.logs.matching import SAME_MESSAGE, Matched, Matcher, places_of, rules, telling
from envfix.logs.sieve import Hit, Sieve
from envfix.logs.sightings import Message, Sighting
from envfix.matrix.store import Matrix
from envfix.matrix.symptoms import Cue, Symptom
from envfix.model.errors import InputError
from envfix.model.paths import PathLike
from envfix.problems.catalogue import catalogue

_GOES_ON = "goes-on"
"""The cue that makes a warning of the message beside it."""
_MOST_SUBJECTS, _MOST_SPEAKERS = 12, 4096
_SHORT_LINE = 40
_PROGRESS_STEP = 128 << 20
_BREAK_WORDS = re.compile(r"No module named|cannot import name|has no attribute|was removed in| argument")


@dataclass
class Reading:
    """All that was gathered from the logs."""

    facts: Facts = field(default_factory=Facts)
    sightings: dict[tuple[str, str], Sighting] = field(default_factory=dict)
    """By symptom and subject, in the order of the logs."""
    cues: set[str] = field(default_factory=set)
    hosts: dict[str, None] = field(default_factory=dict)
    """The hosts that the examined lines name."""
    rank_messages: Messages = field(default_factory=Messages)
    skimmed: int = 0
    skipped: list[str] = field(default_factory=list)
    """Why files, or their ends, were left out."""


class _Reader:
    def __init__(self, matrix: Matrix) -> None:
        self._matcher = Matcher(matrix)
        self._sieve = Sieve(matrix.derived(rules))
        self._clean = LineCleaner()
        self._context = lru_cache(maxsize=64)(lambda line: self._clean(line)[0])  # neighbouring hits share it
        self._break_at = BreakReader()
        self._subjects: dict[str, list[tuple[str, str]]] = {}
        self.reading = Reading()

    def read(self, name: str, chunks: Iterable[bytes]) -> None:
        for hit in self._sieve.sift(self.reading.rank_messages.overhear(chunks)):
            self._examine(name, hit)
        self.reading.skimmed = self._sieve.skimmed

    def _examine(self, name: str, hit: Hit) -> None:
        line, host, rank = self._clean(hit.line)
        places = sorted(places_of(line, hit.anchors))
        if not places or _is_our_advice(hit.line, line):
            return
        before = "".join(self._context(neighbour[-500:]) + "\n" for neighbour in hit.before)
        after = [self._context(neighbour[:500]) for neighbour in hit.after]
        seen: list[Matched] = []
        goes_on: list[int] = []
        for column, meaning, match in self._matcher.matches("\n".join([before + line, *after]), len(before), places):
            if isinstance(meaning, str):
                self.reading.facts.add(meaning, match, f"{name}:{hit.number}")
            elif isinstance(meaning, Cue):
                self.reading.cues.add(meaning.id)
                if meaning.id == _GOES_ON:
                    goes_on.append(column)
            else:
                seen.append(Matched(meaning, match, line, column))
        if self._matcher.may_start_a_symptom(places):
            seen += self._matcher.across_wraps([line, *after], [hit.line, *hit.after], seen)
        logged_break = self._break_at(hit) if seen and _BREAK_WORDS.search(line) else None
        is_caught = logged_break is not None and logged_break.caught
        for matched in telling(seen):
            own_host, own_rank = speaker(matched.line, matched.column)
            survived = is_caught or any(abs(matched.column - other) < SAME_MESSAGE for other in goes_on)
            message = Message(name, hit, matched, after, own_host or host, own_rank or rank, survived, logged_break)
            self._record(message)
        _remember(self.reading.hosts, host)

    def _record(self, message: Message) -> None:
        """Keep the first sight of a symptom, or the first that was fatal, and note who else prints it."""
        key = message.key()
        first = self.reading.sightings.get(key)
        if first is None and not self._make_room(message.matched.symptom, key):
            return
        if first is None or (first.survived and not message.survived):
            self.reading.hosts.update(dict.fromkeys(message.named_hosts()))
            self.reading.sightings[key] = message.as_sighting()
        sighting = self.reading.sightings[key]
        if (sighting.file, sighting.line) == (message.file, message.hit.number):
            sighting.values = message.matched.values | sighting.values
        _remember(sighting.hosts, message.host)
        _remember(sighting.ranks, message.rank)

    def _make_room(self, symptom: Symptom, key: tuple[str, str]) -> bool:
        """Of a symptom's many subjects the first are kept. Of unknown errors the last are too: jobs fail at the end."""
        keys = self._subjects.setdefault(symptom.id, [])
        if len(keys) == _MOST_SUBJECTS:
            if symptom.role != "unknown":
                return False
            del self.reading.sightings[keys.pop(_MOST_SUBJECTS // 2)]
        keys.append(key)
        return True


def _remember(names: dict[str, None], name: str) -> None:
    if name and len(names) < _MOST_SPEAKERS:
        names[name] = None


@cache
def _our_advice() -> str:
    return "".join(f"why {problem.explanation}\nfix {problem.remedy}\n" for problem in catalogue().values())


def _is_our_advice(raw: bytes, line: str) -> bool:
    """The log of `envfix run` holds findings, whose indented explanations quote the messages of other faults."""
    whole = line if len(line) > _SHORT_LINE else f"{line}\n"  # wrapping leaves only a last line short
    return b"     " in raw and whole in _our_advice()


def read_logs(paths: Sequence[PathLike], matrix: Matrix, progress: Callable[[str], None] | None = None) -> Reading:
    files, reader, size = log_files(paths), _Reader(matrix), 0
    if not files:
        raise InputError("no log was named", "name files or a folder, or - for stdin")

    def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal size
        size_before = size
        try:
            for chunk in chunks:
                size += len(chunk)
                if progress and size % _PROGRESS_STEP < len(chunk):
                    progress(f"reading: {size >> 20:,} MiB so far")
                yield chunk
        except UnreadableError as error:
            if size == size_before:
                raise
            reader.reading.skipped.append(f"{error.message}; what comes before that was read")

    for path in files:
        try:
            reader.read(name_of(path), counted(read_blocks(path)))
        except (NotTextError, UnreadableError) as error:
            if len(files) == 1:
                raise
            reader.reading.skipped.append(error.message)
    if not size:
        raise InputError(f"none of the {len(files)} files holds text", reader.reading.skipped[0])
    return reader.reading


def read_string(text: str, matrix: Matrix, name: str) -> Reading:
    reader, data = _Reader(matrix), text.encode(errors="replace")
    reader.read(name, (data[start : start + BLOCK] for start in range(0, len(data), BLOCK)))
    return reader.reading
