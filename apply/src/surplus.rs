//! Finds from digests alone the rows that the source no longer has, so that their neighbours need not be sent.
//!
//! A digest is a count and a sum of row hashes. If the target has a few rows too many, the two digests differ by just
//! those rows' hashes.

use foldhash::HashMap;
use redoferry_common::{Chunk, ChunkPurpose, Digests, Key, LogPosition, RowsDigest};

use crate::apply_error::ApplyResult;
use crate::rows::RowWriter;
use crate::target::{LogLine, ScanMode};

/// The search tries pairs of rows against pairs. A part with more surplus rows is compared in smaller parts.
const SURPLUS_MAX: u64 = 4;

/// Deletes the rows without which a part has the source's digest. The comparison that follows shows what is left.
pub(crate) fn delete_surplus_rows(writer: &mut RowWriter, digests: &Digests, as_of: LogPosition) -> ApplyResult {
    let table = writer.applier.table(digests.table)?;
    let (tables, time) = (&writer.applier.tables, writer.applier.time);
    let is_kept = tables.is_loading(table.id) || tables.keeps_rows(table.id) || !table.rule.operations.delete;
    if is_kept || !table.schema.is_ranged() || !digests.is_valid() {
        return Ok(());
    }
    for run in &digests.runs {
        let mut parts = vec![(RowsDigest::default(), Vec::new()); run.parts.len()];
        let scanned = writer.applier.target.scan(&table, &run.range, ScanMode::Hashes, &mut |key, hash| {
            let (digest, rows) = &mut parts[run.part_holding(&key)];
            digest.add_row(hash);
            rows.extend((digest.count <= Digests::PRUNED_ROWS_MAX + SURPLUS_MAX).then_some((key, hash)));
        });
        // The comparison meets this error again, and reports it.
        if scanned.is_err() && !writer.applier.stats.has_enqueued {
            return Ok(());
        }
        scanned?;
        for (part, (here, rows)) in parts.iter().enumerate().filter(|(_, (here, rows))| here.count == rows.len() as u64)
        {
            let Some(keys) = here.beyond(run.parts[part]).and_then(|excess| rows_making_up(excess, rows)) else {
                continue;
            };
            for key in &keys {
                writer.applier.tables.histories.note_removal(&table);
                writer.put(&table, &table.deletion(table.key_cells(key)))?;
            }
            let (purpose, range, (audience, continues, changes)) =
                (ChunkPurpose::Repair, run.range_of(part), Default::default());
            let line = LogLine::about_table("REPAIRED", time, &table.schema.name, Some(range.describe(&table.schema)));
            writer.applier.stats.lines.push(line.with_message(format!("surplus rows: {}", keys.len())));
            let watermarks = writer.applier.tables.watermarks.edit(table.id);
            watermarks.note_repair(as_of);
            watermarks.add_chunk(&Chunk { table: table.id, purpose, as_of, range, audience, continues, changes });
        }
    }
    writer.finish_transaction()
}

/// Every choice of `size` rows, which is at most two, as their places in rising order and their digest.
fn choices(rows: &[(Key, u64)], size: u64) -> impl Iterator<Item = ([Option<usize>; 2], RowsDigest)> {
    let places = move |is_taken: bool, from: usize| {
        (from..if is_taken { rows.len() } else { from + 1 }).map(move |place| is_taken.then_some(place))
    };
    let pairs = places(size > 0, 0)
        .flat_map(move |first| places(size > 1, first.map_or(0, |first| first + 1)).map(move |second| [first, second]));
    pairs.map(|places| {
        let mut digest = RowsDigest::default();
        places.iter().flatten().for_each(|place| digest.add_row(rows[*place].1));
        (places, digest)
    })
}

fn rows_making_up(excess: RowsDigest, rows: &[(Key, u64)]) -> Option<Vec<&Key>> {
    if excess.count > SURPLUS_MAX {
        return None;
    }
    let low_size = excess.count / 2;
    let lacking = choices(rows, low_size).filter_map(|(places, digest)| Some((excess.beyond(digest)?, places)));
    let lows = HashMap::from_iter(lacking);
    choices(rows, excess.count - low_size).find_map(|(high, digest)| {
        let low = lows.get(&digest).filter(|low| low.iter().flatten().all(|place| !high.contains(&Some(*place))))?;
        Some(low.iter().chain(&high).flatten().map(|place| &rows[*place].0).collect())
    })
}

#[cfg(test)]
mod tests {
    use redoferry_common::{RowHasher, Value};

    use super::*;

    #[test]
    fn up_to_four_surplus_rows_are_found_unless_another_row_differs_too() {
        let row = |id| (Key(vec![Value::integer(id)]), RowHasher::of([&Value::integer(id)]));
        let rows = Vec::from_iter((0..40).map(row));
        let digest = |ids: &mut dyn Iterator<Item = i64>| {
            let mut digest = RowsDigest::default();
            ids.for_each(|id| digest.add_row(row(id).1));
            digest
        };
        let found = |gone: &[i64], new: &[i64]| {
            let at_source = digest(&mut (0..40).filter(|id| !gone.contains(id)).chain(new.iter().copied()));
            let mut keys = rows_making_up(digest(&mut (0..40)).beyond(at_source)?, &rows)?;
            keys.sort();
            Some(Vec::from_iter(keys.iter().map(|key| key.0[0].to_string())).join(" "))
        };
        assert_eq!(found(&[0], &[]).unwrap(), "0");
        assert_eq!(found(&[38, 39], &[]).unwrap(), "38 39");
        assert_eq!(found(&[1, 7, 39], &[]).unwrap(), "1 7 39");
        assert_eq!(found(&[0, 1, 20, 39], &[]).unwrap(), "0 1 20 39");
        assert_eq!([found(&[], &[]), found(&[1, 2, 3, 4, 5], &[]), found(&[1, 2], &[50])], [None, None, None]);
    }
}
