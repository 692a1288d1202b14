//! A transaction's changes, as people read them.

use redoferry_apply::TransactionPreview;
use redoferry_common::{Cell, Change, Entry, Op, Result, TableSchema, Value};
use redoferry_queue::{OutStream, Outbox};

use crate::wording::{count, grouped};

/// Keeps a LOB from filling the terminal.
const VALUE_CHARACTERS_MAX: usize = 200;

/// The transaction that begins at `first`, unless it is cleaned up.
pub(super) fn in_outbox(
    outbox: &Outbox,
    stream: &OutStream,
    first: u64,
    changes_max: usize,
) -> Result<Option<TransactionPreview>> {
    let schemas = redoferry_capture::schemas(outbox, &stream.policy)?;
    let (mut kept, mut next) = (TransactionPreview { schemas, changes: Vec::new(), change_count: 0 }, first);
    while let Some(batch) = outbox.batch_holding(stream.id, next)? {
        let numbered = (batch.after.entry + 1..).zip(batch.decode()?);
        for (number, entry) in numbered.filter(|(number, _)| *number >= first) {
            let part = match entry {
                Entry::Transaction(part) => part,
                _ if number > first => continue,
                _ => return Ok(None),
            };
            kept.change_count += part.changes.len() as u64;
            kept.changes.extend(part.changes.into_iter().take(changes_max - kept.changes.len()));
            if !part.continues {
                return Ok(Some(kept));
            }
        }
        next = batch.end().entry + 1;
    }
    Ok(None)
}

pub(super) fn lines(TransactionPreview { schemas, changes, change_count }: &TransactionPreview) -> Vec<String> {
    let schema_of = |change: &Change| schemas.iter().find(|(id, _)| *id == change.table).map(|(_, schema)| schema);
    let mut lines = vec![String::new(), format!("{}:", count(*change_count, "change"))];
    lines.extend(changes.iter().map(|change| format!("  {}", describe(change, schema_of(change)))));
    let left_out = change_count.saturating_sub(changes.len() as u64);
    lines.extend((left_out > 0).then(|| format!("  and {} more, which a higher --limit shows", grouped(left_out))));
    lines
}

fn describe(change: &Change, schema: Option<&TableSchema>) -> String {
    let verb = match change.op {
        Op::Insert => "insert".to_owned(),
        Op::Update => "update".to_owned(),
        Op::Delete => "delete".to_owned(),
        Op::LobAppend => "append to a LOB of".to_owned(),
        Op::LobWrite { offset } => format!("write at {offset} in a LOB of"),
        Op::LobTrim { length } => format!("trim to {length} a LOB of"),
        Op::LobErase { offset, length } => format!("erase {length} at {offset} in a LOB of"),
    };
    let table = schema.map_or("a table that has left the stream".to_owned(), |schema| schema.name.to_string());
    let list = |word: &str, cells: &[Cell]| {
        let cells: Vec<_> = cells.iter().map(|cell| assignment(cell, schema)).collect();
        if cells.is_empty() { String::new() } else { format!(" {word} {}", cells.join(", ")) }
    };
    format!("{verb} {table}{}{}", list("set", &change.set), list("where", &change.key))
}

fn assignment(cell: &Cell, schema: Option<&TableSchema>) -> String {
    let column = schema.and_then(|schema| schema.column(cell.column));
    let name = column.map_or_else(|| format!("column {}", cell.column), |column| column.name.clone());
    let mut text = cell.value.to_string();
    if let Some((cut, _)) = text.char_indices().nth(VALUE_CHARACTERS_MAX) {
        text.replace_range(cut.., "…");
    }
    match cell.value {
        Value::Text(_) => format!("{name} = '{}'", text.replace('\'', "''")),
        _ => format!("{name} = {text}"),
    }
}
