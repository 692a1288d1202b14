"""The clauses of ALTER TABLE that drop, disable and enable a constraint."""

from oralab.engine.catalog import Column, Constraint
from oralab.engine.structure import Structure
from oralab.errors import OraError
from oralab.sql.tokens import Tokens

NAMINGS = ("CONSTRAINT", "PRIMARY KEY", "UNIQUE")


def drop(tokens: Tokens, structure: Structure) -> None:
    found = _named(tokens, structure)
    if found is None:
        raise OraError(2443, "Cannot drop constraint - nonexistent constraint")
    cascades, keeps_index = _options(tokens)
    if isinstance(found, Column):
        found.nullable, found.not_null_name, found.not_null_disabled = True, None, False
        structure.new_version()
        return
    _refuse_organizing_key(structure, found)
    for child, link in structure.table.referrers(found) if cascades else []:
        Structure(child, structure.context).drop_constraint(link)
    structure.drop_constraint(found, keeps_index=keeps_index)


def switch(tokens: Tokens, structure: Structure) -> None:
    """Takes the state before the constraint or, in the form with MODIFY, after it."""
    if tokens.take("MODIFY"):
        found = _named(tokens, structure)
        enabled, validated = _state(tokens)
    else:
        enabled, validated = _state(tokens)
        found = _named(tokens, structure)
    if found is None:
        code, verb = (2430, "enable") if enabled else (2431, "disable")
        raise OraError(code, f"cannot {verb} constraint - no such constraint")
    cascades, keeps_index = _options(tokens)
    table = structure.table
    if isinstance(found, Column):
        name = table.not_null_name(found)
        if validated and any(values[found.slot] is None for values in table.current()):
            raise OraError(2293, f"cannot validate ({table.owner}.{name})")
        found.nullable = found.not_null_disabled = not enabled
        structure.new_version()
    elif enabled:
        structure.enable(found, validated=validated)
    else:
        _refuse_organizing_key(structure, found)
        links = [link for _, link in table.referrers(found) if link.enabled]
        if links and not cascades:
            name = f"({table.owner}.{found.name})"
            raise OraError(2297, f"cannot disable constraint {name} - dependencies exist")
        for each in (*links, found):
            each.enabled = each.validated = False
        structure.release_index(found, keeps_index=keeps_index)


def _state(tokens: Tokens) -> tuple[bool, bool]:
    enabled = tokens.expect("ENABLE", "DISABLE") == "ENABLE"
    return enabled, tokens.take("VALIDATE", "NOVALIDATE") != "NOVALIDATE" and enabled


def _options(tokens: Tokens) -> tuple[bool, bool]:
    cascades, index = tokens.take("CASCADE"), tokens.take("KEEP INDEX", "DROP INDEX")
    tokens.expect_end()
    return bool(cascades), index == "KEEP INDEX"


def _named(tokens: Tokens, structure: Structure) -> Constraint | Column | None:
    """A column stands for its NOT NULL constraint."""
    table, naming = structure.table, tokens.expect(*NAMINGS)
    if naming == "PRIMARY KEY":
        return table.primary_key
    listed = [each for each in table.constraints if not each.index_only]
    if naming == "UNIQUE":
        columns = [table.column(name) for name in tokens.bracketed(tokens.name)]
        return next((each for each in listed if (each.kind, each.columns) == ("U", columns)), None)
    name = tokens.name()
    for column in table.columns:
        if table.not_null_name(column) == name:
            return column
    return next((each for each in listed if each.name == name), None)


def _refuse_organizing_key(structure: Structure, constraint: Constraint) -> None:
    if constraint.kind == "P" and structure.table.index_organized:
        message = "cannot drop/disable/defer the primary key constraint for index-organized tables"
        raise OraError(25188, message)
