"""Hiding the tokens and passwords in a log."""

import re

from envfix.model.text import names_secret, with_masked_addresses, without_credentials

# Far quicker than the next three, which are compiled and tried only where this is found.
_SECRET_HINT = re.compile(
    r"token(?!s)|secret|pass[wp]|_pass\b|credential|curl|key|bearer|basic|hf_|gh._|github_pat|glpat|sk-|akia"
)
# JSON within JSON doubles the backslashes at each level.
_QUOTE = r"""\\{0,7}['"]"""
_PASSWORD = r"pass(?:w(?:or)?d|phrase)"
_NAME = (
    rf"(?:token|secret|credentials?|{_PASSWORD}|(?:api|access|secret|private|licen[cs]e|account|auth|wandb)[_-]?key"
    r"|(?-i:_KEY|_PASS))"
)
_FLAG = r"--(?:[a-z0-9]{1,20}[_-]){0,3}"
_END_OF_ARGUMENT = rf"{_QUOTE}(?:,\s{{0,40}}b?|\s{{1,40}}- )"
_NEXT_ARGUMENT = rf"{_END_OF_ARGUMENT}{_QUOTE}"
# Spaces, perhaps around the dash of a YAML list or the backslash that continues a command.
_NEXT_WORD = r"(?:\s{1,40}- | {1,40}\\\s{1,40}| +)"
_ASSIGNED = rf"(?:{_QUOTE})? {{0,40}}[=:] {{0,40}}"
_OF_VALUE = rf"""(?:(?!{_QUOTE})[^\s,;<])"""
# Not `max_tokens=`, `pad_token='<pad>'` or `Unexpected token: 5`.
_SECRET_VALUE = (
    rf"(?i)({_NAME}{_ASSIGNED}(?:b?{_QUOTE})?|(?:{_FLAG}{_NAME}|--key){_NEXT_WORD}(?:{_QUOTE})?"
    rf"|(?:{_FLAG}{_NAME}|--key|\({_QUOTE}\w{{0,40}}{_NAME}){_NEXT_ARGUMENT}"
    rf"|{_NAME}(?:{_NEXT_ARGUMENT}|(?:{_QUOTE})?\s{{1,40}})value{_ASSIGNED}(?:{_QUOTE})?"
    rf"|(?<!\w)-(?:u|-user)(?: |{_NEXT_ARGUMENT})[\w.@-]{{1,80}}:"
    rf"|\bbearer |authorization{_ASSIGNED}(?:{_QUOTE})?(?:basic|token) )"
    rf"(?={_OF_VALUE}{{0,100}}\d|{_OF_VALUE}{{16}}){_OF_VALUE}{{8,}}"
)
# A password may be a short word, or several. Where quotes or a flag show its extent, its looks do not matter.
_PASSWORD_VALUE = (
    rf"(?i)((?:{_PASSWORD}{_ASSIGNED}b?|{_FLAG}{_PASSWORD}(?:{_NEXT_WORD}|{_END_OF_ARGUMENT}))({_QUOTE}))"
    r"(?!\2|[,)\]}]).{1,200}?(?=\2)"
    rf"|({_FLAG}{_PASSWORD}(?:{_NEXT_WORD}|=))(?!-){_OF_VALUE}+"
)
_KNOWN_TOKEN = r"\b(?:hf_(?=[a-zA-Z0-9]{16})|gh[pousr]_|github_pat_|glpat-|sk-|AKIA)[\w-]{16,}"
_LABEL = re.compile(r"(?!value:)\S+: ")


def without_secrets(text: str) -> str:
    """For what a program printed, where a token stands outside an address too."""
    if ":\\/\\/" in text:  # some writers of JSON escape every slash
        text = text.replace("\\/", "/")
    text = without_credentials(text) if "://" in text or "=" in text else text
    return _without_marked(text)


def without_secrets_after(previous: str, line: str) -> str:
    """For a line that may open with the value of a flag or name that ends the line before it."""
    if _LABEL.match(line):  # such as an exception after the prompt `Password:`
        return without_secrets(line)
    previous = without_secrets(previous)
    return without_secrets(f"{previous} {line}").removeprefix(f"{previous} ")


def _without_marked(text: str) -> str:
    if not _SECRET_HINT.search(text.lower()):
        return text
    return re.sub(_KNOWN_TOKEN, "***", re.sub(_SECRET_VALUE, r"\1***", re.sub(_PASSWORD_VALUE, r"\1\3***", text)))


def masked_value(value: str) -> str:
    """A variable's value as a snapshot holds it. Whatever was taken out leaves a mask, so `is_masked` can tell."""
    return _without_marked(with_masked_addresses(value))


def holds_secret(name: str, value: str) -> bool:
    """Whether a variable's value may never be shown or stored."""
    assignment = f"{name}={value}"
    # TOKENIZERS_PARALLELISM and MAX_TOKENS are no credentials.
    is_credential = names_secret(name.upper().replace("TOKENIZER", "").replace("TOKENS", ""))
    return is_credential or masked_value(assignment) != assignment
