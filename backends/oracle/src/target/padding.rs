//! Converts the values of a CHAR column that the target pads to another length than the source.

use redoferry_common::{ColumnType, DataType, Value};

#[derive(Clone, Copy)]
pub(super) struct Padding {
    pub at_source: ColumnType,
    pub at_target: ColumnType,
}

impl Padding {
    /// Whether the source's value can be told from the target's. The blanks at the end of a VARCHAR2 can't.
    pub(super) fn is_reversible(self) -> bool {
        self.at_source.is_padded()
    }

    pub(super) fn to_source(self, value: &Value) -> Value {
        repadded(value, self.at_target, self.at_source)
    }

    pub(super) fn to_target(self, value: &Value) -> Value {
        repadded(value, self.at_source, self.at_target)
    }

    /// The value without its padding. Oracle adds the target's, and would refuse more blanks than the column holds.
    pub(super) fn trimmed(self, value: &Value) -> Value {
        match value {
            // An empty text would be NULL.
            Value::Text(text) if self.is_reversible() && !text.is_empty() => {
                Value::text(Some(text.trim_end_matches(' ')).filter(|rest| !rest.is_empty()).unwrap_or(" "))
            }
            _ => value.clone(),
        }
    }
}

/// Adds or removes blanks at the end, and never removes anything else.
fn repadded(value: &Value, from: ColumnType, to: ColumnType) -> Value {
    // PostgreSQL's `bpchar` has no size, and keeps the blanks that it is given.
    let (Value::Text(text), false) = (value, to.size.is_none() && to.in_characters) else { return value.clone() };
    let size = |it: ColumnType| it.size.unwrap_or(1).min(2000) as usize;
    let content = text.trim_end_matches(' ');
    let length = match to.kind {
        // The blanks show how long the database's own character set takes the content to be.
        _ if (ColumnType { size: to.size, ..from }) == to => size(from).saturating_sub(text.len() - content.len()),
        DataType::NChar => content.encode_utf16().count(),
        _ if to.in_characters => content.chars().count(),
        _ => content.len(),
    };
    Value::text(content.to_owned() + &" ".repeat(size(to).saturating_sub(length)))
}
