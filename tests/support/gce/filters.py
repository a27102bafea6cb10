"""The `filter` parameter of a list: `(labels.app = "db") (labels.role:*)`, or `name eq "db-.*"`."""

import re
from collections.abc import Callable
from typing import Any

from support.clouds import ApiError
from support.gce import discovery
from support.gce.errors import Document, invalid

Test = Callable[[Document], bool]

QUOTED = r""" "(?:[^"\\]|\\.)*" | '(?:[^'\\]|\\.)*' """
COMPARISON = re.compile(
    rf"""(?P<field>[A-Za-z][\w.-]*)
    (?: \s*(?P<sign>!=|=|:)\s* | \s+(?P<word>eq|ne)\s+ )
    (?P<value>{QUOTED}|[^\s()"']+)""",
    re.VERBOSE,
)


def parse(text: str, shape: Document) -> Test:
    """`shape` is that of one item of the list."""
    return _Parser(text, shape).whole() if text.strip() else lambda _: True


class _Parser:
    """As in AIP-160, OR binds more tightly than AND, and terms side by side are joined by AND."""

    def __init__(self, text: str, shape: Document) -> None:
        self._text, self._rest, self._shape = text, text.strip(), shape
        self._has_patterns = self._has_logic = False

    def whole(self) -> Test:
        test = self._all()
        if self._rest or (self._has_patterns and self._has_logic):
            raise self._refusal()
        return test

    def _all(self) -> Test:
        tests = [self._any()]
        while self._rest and not self._rest.startswith(")"):
            self._has_logic |= self._take(r"AND\b")
            tests.append(self._any())
        return lambda item: all(test(item) for test in tests)

    def _any(self) -> Test:
        tests = [self._term()]
        while self._take(r"OR\b"):
            self._has_logic = True
            tests.append(self._term())
        return lambda item: any(test(item) for test in tests)

    def _term(self) -> Test:
        if not self._take(r"\("):
            return self._comparison()
        test = self._all()
        if not self._take(r"\)"):
            raise self._refusal()
        return test

    def _comparison(self) -> Test:
        found = COMPARISON.match(self._rest)
        if not found:
            raise self._refusal()
        self._rest = self._rest[found.end() :].lstrip()
        path, sign, word = found["field"].split("."), found["sign"], found["word"]
        literal = found["value"][1:-1] if found["value"][0] in "\"'" else found["value"]
        self._check_field(path, literal)
        self._has_patterns |= bool(word)
        self._has_logic |= bool(sign)
        if sign == ":" and found["value"] == "*":
            return lambda item: bool(_values(item, path))
        try:
            pattern = re.compile(literal if word else re.escape(re.sub(r"\\(.)", r"\1", literal)))
        except re.error:
            raise self._refusal() from None
        wanted = (sign or word) not in ("!=", "ne")
        return lambda item: any(map(pattern.fullmatch, _values(item, path))) == wanted

    def _check_field(self, path: list[str], literal: str) -> None:
        shape = self._shape
        for name in path:
            if not (field := discovery.member(shape, name)):
                raise self._refusal()
            shape = field
        numbers = discovery.RANGES.get(shape.get("format", ""))
        if numbers and not (literal.isdecimal() and int(literal) in numbers):
            raise self._refusal()

    def _take(self, pattern: str) -> bool:
        if found := re.match(pattern, self._rest):
            self._rest = self._rest[found.end() :].lstrip()
        return bool(found)

    def _refusal(self) -> ApiError:
        return invalid("filter", self._text, "Invalid list filter expression.")


def _values(value: Any, path: list[str]) -> list[str]:
    if isinstance(value, list):
        return [text for item in value for text in _values(item, path)]
    if not path:
        return [str(value).lower() if isinstance(value, bool) else str(value)]
    return _values(value[path[0]], path[1:]) if path[0] in value else []
