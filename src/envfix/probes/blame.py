"""Whether a failed import is the fault of an unmet need. Pure."""

import re
from collections.abc import Collection, Sequence

from envfix.model.imports import ImportResult
from envfix.model.needs import Unmet

_ERRORS_OF_VERSIONS = ("ImportError", "ModuleNotFoundError", "AttributeError", "TypeError")
_OF_THE_LOADER = re.compile(r"\.so\b")


def is_caused_by(failure: ImportResult, unmet: Unmet, needs: Sequence[Unmet], installed: Collection[str]) -> bool:
    """A failure counts against the need that it names. If it names none of `needs`, it must fit the kind of need."""
    if _names(failure, unmet):
        return True
    if unmet.module or any(_names(failure, other) for other in needs):
        return False
    lacks_a_package = any(other.package == unmet.package and other.needs not in installed for other in needs)
    if unmet.needs not in installed and not (failure.absent or unmet.stand_in):
        return False
    if unmet.needs in installed and failure.absent and lacks_a_package:
        return False
    in_third_package = {failure.at_fault, failure.provider} - {"", unmet.package}
    like_a_clash = failure.exception in _ERRORS_OF_VERSIONS and not _OF_THE_LOADER.search(failure.message)
    return like_a_clash and not in_third_package


def _names(failure: ImportResult, unmet: Unmet) -> bool:
    word = re.escape(unmet.module or unmet.needs).replace(r"\-", "[-_.]")
    in_message = re.search(rf"(?i)(?<![\w/-]){word}(?![\w/-])", failure.message) is not None
    return in_message or unmet.needs in (failure.provider, failure.at_fault)
