//! Parses what follows the table's name in CREATE TABLE and ALTER TABLE.

use super::column::{self, Verb};
use super::model::{Alteration, Ddl};
use super::phrases::{CONSTRAINT_CHANGES, MAINTENANCE, PARTITION_DETAILS, PROPERTIES, REPARTITIONS};
use super::tokens::Tokens;
use crate::sql::scanner::Parsed;

const ROW_ARCHIVAL: &str = "no? row archival";
const DROP_CONSTRAINT_OPTIONS: &str = "cascade? keep+index|drop+index? online?";
const DROP_COLUMN_OPTIONS: &str = "cascade constraints\n invalidate|online\n checkpoint NUMBER?";

/// `None` for an external table, whose rows are in files and never in redo.
pub(super) fn create(input: &mut Tokens) -> Parsed<Option<Ddl>> {
    if input.find("organization external").is_some() {
        return Ok(None);
    }
    input.accept("sharing = metadata|data|none|extended+data");
    if !input.is_at("(") || input.find("as select|with|(+select|(+with").is_some() {
        return Ok(Some(Ddl::opaque("it was created from a query, a type or another table")));
    }
    let (mut parts, mut is_index_organized) = (Vec::new(), false);
    column::definitions(input, Verb::Add, &mut parts)?;
    for count in 0.. {
        input.limit(count)?;
        if input.accept("organization index") {
            is_index_organized = true;
        } else if input.accept(ROW_ARCHIVAL) {
            parts.push(Alteration::HiddenColumns);
        } else if !input.accept_listed(&[PROPERTIES]) && !constraint_change(input) {
            break;
        }
    }
    input.expect_end()?;
    Ok(Some(Ddl::Create { parts, is_index_organized }))
}

/// `further` lists the harmless clauses that this kind of table has besides the usual clauses.
pub(super) fn alter(input: &mut Tokens, further: &str) -> Parsed<Ddl> {
    if input.accept("rename to") {
        let to = input.qualified()?.1;
        return input.expect_end().map(|()| Ddl::Rename { to });
    }
    let (mut parts, mut moves_rows) = (Vec::new(), false);
    for count in 0.. {
        input.limit(count.max(parts.len()))?;
        if let Some(what) = unlogged_change(input) {
            return Ok(Ddl::opaque(what));
        }
        let mut ahead = *input;
        let is_column = ahead.accept("add|modify") && column::is_at_column(ahead);
        if !is_column && input.accept_listed(&[REPARTITIONS]) {
            moves_rows = true;
        } else if is_column
            || !(input.accept_listed(&[PROPERTIES, MAINTENANCE, further])
                || moves_rows && input.accept_listed(&[PARTITION_DETAILS])
                || constraint_change(input))
        {
            if input.is_finished() {
                break;
            }
            change_columns(input, &mut parts)?;
        }
    }
    match (moves_rows, parts.is_empty()) {
        (true, true) => Ok(Ddl::Repartition),
        (true, false) => input.expected("changes to partitions or to columns, not to both,"),
        (false, _) => Ok(Ddl::Alter(parts)),
    }
}

/// The clauses that change rows and write no redo for them.
fn unlogged_change(input: &Tokens) -> Option<&'static str> {
    let clauses = [
        ("exchange partition|subpartition", "its rows were exchanged with a partition's"),
        ("drop|truncate partition|partitions|subpartition|subpartitions", "a partition was dropped or truncated"),
        ("including rows", "rows were left out of a move"),
    ];
    clauses.into_iter().find(|(pattern, _)| input.sees(pattern)).map(|(_, what)| what)
}

fn constraint_change(input: &mut Tokens) -> bool {
    let is_found = input.accept_listed(&[CONSTRAINT_CHANGES]);
    if is_found {
        column::constraint_holds(input);
        input.accept(DROP_CONSTRAINT_OPTIONS);
    }
    is_found
}

fn change_columns(input: &mut Tokens, parts: &mut Vec<Alteration>) -> Parsed<()> {
    if input.accept("add") {
        column::definitions(input, Verb::Add, parts)?;
    } else if input.accept("modify") {
        column::definitions(input, Verb::Modify, parts)?;
    } else if input.accept("rename column") {
        let column = input.name()?;
        input.expect("to")?;
        parts.push(Alteration::Rename { column, to: input.name()? });
    } else if input.accept("drop primary key") {
        input.accept(DROP_CONSTRAINT_OPTIONS);
        parts.push(Alteration::PrimaryKey(Vec::new()));
    } else if input.accept(ROW_ARCHIVAL)
        || input.accept("drop period for NAME")
        || input.accept("drop ( period for NAME )")
    {
        parts.push(Alteration::HiddenColumns);
    } else if input.accept("drop unused+columns|columns+continue checkpoint? NUMBER?") {
        parts.push(Alteration::DropUnused);
    } else if input.accept("set unused") {
        parts.extend(dropped_columns(input)?.into_iter().map(|column| Alteration::SetUnused { column }));
    } else if input.accept("drop") {
        // Dropping a column also drops the unused columns.
        parts.push(Alteration::DropUnused);
        parts.extend(dropped_columns(input)?.into_iter().map(|column| Alteration::Drop { column }));
    } else {
        return input.expect_end();
    }
    Ok(())
}

fn dropped_columns(input: &mut Tokens) -> Parsed<Vec<String>> {
    let names = if input.accept("column") { vec![input.name()?] } else { column::names(input)? };
    while input.accept_listed(&[DROP_COLUMN_OPTIONS]) {}
    Ok(names)
}
