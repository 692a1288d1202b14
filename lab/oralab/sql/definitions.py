"""The grammar of column, constraint and log group definitions."""

from dataclasses import dataclass, field, replace

from oralab.data.types import DataType
from oralab.sql.datatypes import parse_collation, parse_type
from oralab.sql.statements import StatementParser
from oralab.sql.tree import Expr, Name

CONSTRAINT_STARTS = ("CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY", "REFERENCES", "CHECK")
COLUMN_OPTIONS = ("DEFAULT", "GENERATED", "AS", "NOT", "NULL", "VISIBLE", "INVISIBLE", ",", ")", "")
STATES = ("NOT DEFERRABLE", "DEFERRABLE", "INITIALLY DEFERRED", "INITIALLY IMMEDIATE")
STATES_ENFORCED = ("ENABLE", "DISABLE", "VALIDATE", "NOVALIDATE", "RELY", "USING INDEX", "LOCAL")


@dataclass
class ConstraintDefinition:
    name: str | None
    kind: str
    columns: list[str]
    parent: Name | None = None
    parent_columns: list[str] = field(default_factory=list)
    delete_rule: str | None = None
    condition: tuple[Expr, str] | None = None
    states: set[str] = field(default_factory=set)


@dataclass
class ColumnDefinition:
    """What is None was not said, which to MODIFY means unchanged."""

    name: str
    type: DataType | None = None
    nullable: bool | None = None
    not_null_name: str | None = None
    invisible: bool | None = None
    default: tuple[Expr, str] | None = None
    default_on_null: bool = False
    virtual: bool = False
    identity: str | None = None
    identity_start: int = 1
    identity_step: int = 1
    constraints: list[ConstraintDefinition] = field(default_factory=list)


@dataclass
class LogGroupDefinition:
    name: str | None
    levels: list[str]
    columns: list[str]
    always: bool


Element = ColumnDefinition | ConstraintDefinition | LogGroupDefinition


class DefinitionParser(StatementParser):
    def elements(self) -> list[Element]:
        return self.bracketed(self.element) if self.sees("(") else [self.element()]

    def element(self) -> Element:
        if self.take("SUPPLEMENTAL LOG DATA"):
            return LogGroupDefinition(None, self.log_levels(), [], False)
        if self.take("SUPPLEMENTAL LOG GROUP"):
            name, columns = self.name(), self.bracketed(self.name)
            return LogGroupDefinition(name, ["USER"], columns, bool(self.take("ALWAYS")))
        if self.sees(*CONSTRAINT_STARTS):
            return self._constraint(None)
        return self.column()

    def log_levels(self) -> list[str]:
        levels = self.bracketed(lambda: self.expect("ALL", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY"))
        self.expect("COLUMNS")
        return levels

    def _with_text(self) -> tuple[Expr, str]:
        start = self.peek().start
        return self.expression(), self.text_since(start)

    def column(self) -> ColumnDefinition:
        column = ColumnDefinition(self.name())
        if self.peek().text not in COLUMN_OPTIONS and not self.sees(*CONSTRAINT_STARTS):
            column.type = replace(parse_type(self), collation=parse_collation(self))
        while self._column_option(column):
            pass
        return column

    def _column_option(self, column: ColumnDefinition) -> bool:
        if self.sees("CONSTRAINT") and self.peek(2).text == "NOT":
            self.next()
            column.not_null_name = self.name()
        if word := self.take("NOT NULL", "NULL"):
            column.nullable = word == "NULL"
            self.take("ENABLE")
        elif word := self.take("VISIBLE", "INVISIBLE"):
            column.invisible = word == "INVISIBLE"
        elif word := self.take("DEFAULT ON NULL", "DEFAULT"):
            start = self.peek().start
            column.default = self.operand(), self.text_since(start)
            column.default_on_null = word != "DEFAULT"
        elif self.sees("GENERATED ALWAYS AS (", "AS ("):
            self.take("GENERATED ALWAYS AS", "AS")
            column.default, column.virtual = self.bracketed(self._with_text)[0], True
            self.take("VIRTUAL")
        elif self.take("GENERATED"):
            self._identity(column)
        elif self.sees(*CONSTRAINT_STARTS):
            column.constraints.append(self._constraint(column.name))
        else:
            return False
        return True

    def _identity(self, column: ColumnDefinition) -> None:
        column.identity = self.take("ALWAYS", "BY DEFAULT") or "ALWAYS"
        column.default_on_null = bool(self.take("ON NULL"))
        self.expect("AS IDENTITY")
        is_bracketed = self.take("(")
        while option := self.take("START WITH", "INCREMENT BY", "CACHE", "NOCACHE"):
            number = 0 if option == "NOCACHE" else self.integer()
            if option == "START WITH":
                column.identity_start = number
            elif option == "INCREMENT BY":
                column.identity_step = number
        if is_bracketed:
            self.expect(")")

    def _constraint(self, column: str | None) -> ConstraintDefinition:
        name = self.name() if self.take("CONSTRAINT") else None
        word = self.expect(*CONSTRAINT_STARTS[1:])
        kind = "R" if word == "FOREIGN KEY" else word[0]
        constraint = ConstraintDefinition(name, kind, [column] if column else [])
        if kind == "C":
            constraint.condition = self.bracketed(self._with_text)[0]
        elif column is None:
            constraint.columns = self.bracketed(self.name)
        if kind == "R":
            self.take("REFERENCES")
            constraint.parent = self.qualified_name()
            constraint.parent_columns = self.bracketed(self.name) if self.sees("(") else []
            has_rule = self.take("ON DELETE")
            constraint.delete_rule = self.expect("CASCADE", "SET NULL") if has_rule else "NO ACTION"
        while state := self.take(*STATES, *STATES_ENFORCED):
            constraint.states.add(state)
        return constraint
