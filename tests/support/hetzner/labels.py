"""The syntax of Hetzner's labels, and its selectors."""

import re
from collections.abc import Callable, Mapping

NAME = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
DNS_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
KEY = rf"(?:(?=[^/]{{1,253}}/){DNS_LABEL}(?:\.{DNS_LABEL})*/)?{NAME}"
VALUE = rf"(?:{NAME})?"

Test = Callable[[Mapping[str, str]], bool]


def is_valid(key: str, value: str) -> bool:
    return bool(re.fullmatch(KEY, key) and re.fullmatch(VALUE, value)) and not key.startswith(
        "hetzner.cloud/"
    )


def _term(text: str) -> Test:
    if presence := re.fullmatch(rf"(!?)({KEY})", text):
        return lambda labels: (presence[2] in labels) != bool(presence[1])
    if equality := re.fullmatch(rf"({KEY}) *(==|=|!=) *({VALUE})", text):
        return lambda labels: (labels.get(equality[1]) == equality[3]) != (equality[2] == "!=")
    if among := re.fullmatch(rf"({KEY}) +(in|notin) *\(({VALUE}(?:, *{VALUE})*)\)", text):
        values = [value.strip() for value in among[3].split(",")]
        return lambda labels: (labels.get(among[1]) in values) != (among[2] == "notin")
    raise ValueError(text)


def selector(text: str) -> Test:
    """Raises `ValueError` for one that is malformed."""
    terms = [_term(term.strip()) for term in re.split(r",(?![^(]*\))", text)]
    return lambda labels: all(term(labels) for term in terms)
