//! Compares the origin's digests of key ranges with the target's rows.

use redoferry_common::{Class, DigestResult, Digests, Error, Result, RowsDigest};

use crate::recourse::Recourse;
use crate::rows::RowApplier;
use crate::state::DriftCause;
use crate::target::{LogLine, ScanMode, malformed};

/// What can't be compared is a finding too, and never holds the stream.
pub(crate) fn compare(applier: &mut RowApplier, digests: &Digests) -> Result<DigestResult> {
    let entry = applier.time.entry;
    match differing_parts(applier, digests) {
        Ok(differing) => Ok(DigestResult { entry, differing, obstacle: None }),
        Err(error) if error.class() == Class::Failed && !applier.stats.has_enqueued => {
            applier.tables.drifts.note_incomparable(digests.table);
            let obstacle = [error.message()].into_iter().chain(error.next_step()).collect::<Vec<_>>().join("; ");
            Ok(DigestResult { entry, differing: Vec::new(), obstacle: Some(obstacle) })
        }
        Err(error) => Err(error),
    }
}

fn differing_parts(applier: &mut RowApplier, digests: &Digests) -> Result<Vec<u16>> {
    let table = applier.tables.get(digests.table)?;
    if !digests.is_valid() {
        return Err(malformed("the digests don't match their ranges, or are too many"));
    }
    if !table.excluded.is_empty() {
        return Err(Error::failed("the destination's policy excludes columns that the origin's doesn't")
            .fix("give both the same `exclude_columns`"));
    }
    if applier.tables.is_loading(table.id) {
        return Err(Error::failed("the table is being loaded").fix("verify it when the load is done"));
    }
    let (mut differing, mut number, was_doubted) = (Vec::new(), 0, applier.tables.drifts.is_doubted(table.id));
    let is_asked_again = applier.tables.recourse == Recourse::TwoWay && applier.tables.drifts.cause(table.id).is_none();
    let cause = if is_asked_again { DriftCause::FoundOnce } else { DriftCause::Found };
    for run in &digests.runs {
        let mut found = vec![RowsDigest::default(); run.parts.len()];
        let mut add = |key, hash| found[run.part_holding(&key)].add_row(hash);
        applier.target.scan(&table, &run.range, ScanMode::Hashes, &mut add)?;
        for (part, (here, at_source)) in found.iter().zip(&run.parts).enumerate() {
            if here == at_source {
                applier.tables.note_equal(table.id, &run.range_of(part));
            } else {
                applier.tables.drifts.note_differing(table.id, run.range_of(part), cause);
                differing.push(number);
                let range = run.range_of(part).describe(&table.schema);
                let line = LogLine::about_table("DIFFERS", applier.time, &table.schema.name, Some(range));
                let counts = format!("rows at the source: {}; rows here: {}", at_source.count, here.count);
                applier.stats.lines.push(line.with_message(counts));
            }
            number += 1;
        }
    }
    let is_resynced = was_doubted && !applier.tables.drifts.is_doubted(table.id);
    let line = is_resynced.then(|| LogLine::about_table("RESYNCED", applier.time, &table.schema.name, None));
    applier.stats.lines.extend(line);
    Ok(differing)
}
