"""A statement cut into tokens, with a cursor for the parsers."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from oralab.errors import OraError

T = TypeVar("T")

TOKEN = re.compile(
    r"""(?P<blank>\s+|--[^\n]*|/\*.*?\*/)
    |(?P<string>[nN]?'[^']*(?:''[^']*)*'
        |[nN]?[qQ]'(?:\[.*?\]|\{.*?\}|\(.*?\)|<.*?>|(?P<mark>[^\s\[{(<]).*?(?P=mark))')
    |(?P<quoted>"[^"]+")
    |(?P<number>(?:\d+(?:\.(?!\.)\d*)?|\.\d+)(?:[eE][+-]?\d+)?(?:[fFdD]\b)?)
    |(?P<word>[^\W\d][\w$\#]*)
    |(?P<bind>:\w[\w$\#]*)
    |(?P<symbol><>|!=|\^=|<=|>=|=>|:=|\|\||\.\.|.)""",
    re.VERBOSE | re.DOTALL,
)
BINDS_MAX = 65535
# Oracle refuses these as unquoted names, so the lab must too.
RESERVED = frozenset(
    """ACCESS ADD ALL ALTER AND ANY AS ASC AUDIT BETWEEN BY CHAR CHECK CLUSTER COLUMN COMMENT
    COMPRESS CONNECT CREATE CURRENT DATE DECIMAL DEFAULT DELETE DESC DISTINCT DROP ELSE EXCLUSIVE
    EXISTS FILE FLOAT FOR FROM GRANT GROUP HAVING IDENTIFIED IMMEDIATE IN INCREMENT INDEX INITIAL
    INSERT INTEGER INTERSECT INTO IS LEVEL LIKE LOCK LONG MAXEXTENTS MINUS MODE MODIFY NOAUDIT
    NOCOMPRESS NOT NOWAIT NULL NUMBER OF OFFLINE ON ONLINE OPTION OR ORDER PCTFREE PRIOR PUBLIC RAW
    RENAME RESOURCE REVOKE ROW ROWID ROWNUM ROWS SELECT SESSION SET SHARE SIZE SMALLINT START
    SUCCESSFUL SYNONYM SYSDATE TABLE THEN TO TRIGGER UID UNION UNIQUE UPDATE USER VALIDATE VALUES
    VARCHAR VARCHAR2 VIEW WHENEVER WHERE WITH""".split()  # noqa: SIM905
)


class Token(NamedTuple):
    kind: str
    text: str
    start: int


class Tokens:
    def __init__(self, sql: str) -> None:
        self.sql = sql
        self.at = 0
        self.binds: list[str] = []
        self._tokens = []
        for match in TOKEN.finditer(sql):
            kind = match.lastgroup or ""
            if kind != "blank":
                text = match[0].upper() if kind in ("word", "bind") else match[0]
                self._tokens.append(Token(kind, text, match.start()))
        if sum(token.kind == "bind" for token in self._tokens) > BINDS_MAX:
            raise OraError(1745, "invalid host/bind variable name")
        self._tokens.append(Token("end", "", len(sql)))

    def peek(self, ahead: int = 0) -> Token:
        return self._tokens[min(self.at + ahead, len(self._tokens) - 1)]

    def next(self) -> Token:
        token = self.peek()
        if token.kind == "end":
            raise self.error()
        self.at += 1
        return token

    def sees(self, *phrases: str) -> bool:
        return any(
            all(self.peek(i).text == word for i, word in enumerate(phrase.split()))
            for phrase in phrases
        )

    def take(self, *phrases: str) -> str:
        """Consumes and returns the first of `phrases` that comes next, or returns ''."""
        for phrase in phrases:
            if self.sees(phrase):
                self.at += phrase.count(" ") + 1
                return phrase
        return ""

    def expect(self, *phrases: str) -> str:
        if taken := self.take(*phrases):
            return taken
        raise self.error()

    def expect_end(self) -> None:
        if self.peek().kind != "end":
            raise self.error()

    def sees_name(self) -> bool:
        token = self.peek()
        return token.kind == "quoted" or (token.kind == "word" and token.text not in RESERVED)

    def name(self) -> str:
        if not self.sees_name():
            raise OraError(904, f"{self.peek().text}: invalid identifier")
        return self.next().text.strip('"')

    def string(self) -> str:
        if self.peek().kind != "string":
            raise self.error()
        text = self.next().text.lstrip("nN")
        return text[3:-2] if text[0] in "qQ" else text[1:-1].replace("''", "'")

    def integer(self) -> int:
        sign = -1 if self.take("-") else 1
        if not self.peek().text.isdigit():
            raise self.error()
        return sign * int(self.next().text)

    def commas(self, item: Callable[[], T]) -> list[T]:
        items = [item()]
        while self.take(","):
            items.append(item())
        return items

    def bracketed(self, item: Callable[[], T]) -> list[T]:
        self.expect("(")
        items = self.commas(item)
        self.expect(")")
        return items

    def text_since(self, start: int) -> str:
        return self.sql[start : self.peek().start].strip()

    def error(self) -> OraError:
        near = self.sql[self.peek().start :][:40]
        return OraError(900, f"invalid SQL statement, or one the lab does not model, at: {near!r}")
