//! Names in streams and policies are in Oracle's usual case, and PostgreSQL's is the opposite.
//!
//! So a name that is all in one case changes its case at this border. That loses nothing, since doing it twice undoes it.

use redoferry_common::config::upper_case;
use redoferry_common::{Error, Result, TableName, quoted};

/// The server would cut a longer name short, and two names might then be one.
const BYTES_MAX: usize = 63;

pub(crate) fn swap_case(name: &str) -> String {
    let lower_case = |name: &str| String::from_iter(name.chars().flat_map(char::to_lowercase));
    let (upper, lower) = (upper_case(name), lower_case(name));
    match () {
        () if name == lower && lower_case(&upper) == name => upper,
        () if name == upper && upper_case(&lower) == name => lower,
        () => name.to_owned(),
    }
}

/// A stream's name of a column or schema, as it is written in SQL.
pub fn sql_name(name: &str) -> String {
    quoted(&swap_case(name))
}

pub(crate) fn sql_table(name: &TableName) -> String {
    format!("{}.{}", sql_name(&name.owner), sql_name(&name.name))
}

pub(crate) fn check_length(name: &str) -> Result<()> {
    if swap_case(name).len() > BYTES_MAX {
        return Err(Error::failed(format!("the name {name} is longer than PostgreSQL's {BYTES_MAX} bytes"))
            .fix("give the table another `target`, or list the column in `exclude_columns`"));
    }
    Ok(())
}

/// The name of a node's publication, and the start of its slot's. A slot's name has only `a-z`, digits and `_`.
pub(crate) fn own_name(node: &str, bytes_max: usize) -> String {
    let plain = node.replace('-', "_");
    let is_plain = plain.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
    if is_plain && !node.contains('_') && "redoferry_".len() + plain.len() <= bytes_max {
        return format!("redoferry_{plain}");
    }
    format!("redoferry_{:016x}", redoferry_common::RowHasher::of([&redoferry_common::Value::text(node)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn swapping_the_case_twice_gives_the_name_back() {
        assert_eq!(
            ["item_1", "ITEM", "Item", "café", "库存"].map(swap_case),
            ["ITEM_1", "item", "Item", "CAFÉ", "库存"]
        );
        for name in ["item", "ITEM", "Item", "straße", "İ", "ı", "ſ", "ς", "ΟΔΟΣ", "ǅ", "ẞ"] {
            assert_eq!(swap_case(&swap_case(name)), name);
        }
    }

    #[test]
    fn nodes_with_unlike_names_get_unlike_slots() {
        assert_eq!(own_name("ship-7", 50), "redoferry_ship_7");
        let names = std::collections::BTreeSet::from(["ship-7", "ship_7", "ship 7", "船"].map(|it| own_name(it, 50)));
        assert!(names.len() == 4 && names.iter().all(|name| name.is_ascii() && !name.contains(' ')));
    }
}
