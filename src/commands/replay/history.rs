//! Which transactions earlier replays have put into a SQLite file, so that none is applied twice.
//!
//! Each replay is a stream of its own, with a checkpoint. Beside that it leaves a record of its transactions' digests.

use std::collections::HashSet;
use std::path::Path;

use redoferry_common::{Context, Error, Result, StreamName};
use redoferry_logminer::ExportCommit;
use rusqlite::{Connection, OpenFlags, params};

use crate::wording::count;

const DIGESTS_PER_RECORD: usize = 1 << 16;

#[derive(Default)]
pub(super) struct History {
    digests: HashSet<u64>,
    /// The last commit of each replay that left no record, because it was killed or of version 1.
    last_scns: HashSet<u64>,
}

impl History {
    /// The history is empty if apply has never opened this file.
    pub(super) fn read(target: &Path) -> Result<Self> {
        let opened = open(target, OpenFlags::SQLITE_OPEN_READ_ONLY).ok();
        let Some(file) = opened.filter(|file| file.prepare("SELECT 1 FROM REDOFERRY_CHECKPOINT").is_ok()) else {
            return Ok(Self::default());
        };
        let query = "SELECT c.SCN, r.CONTENT FROM REDOFERRY_CHECKPOINT c LEFT JOIN REDOFERRY_RECORDS r
                     ON (r.ORIGIN, r.POLICY, r.KIND) = (c.ORIGIN, c.POLICY, 'REPLAYED') WHERE c.POLICY LIKE 'replay-%'";
        let mut history = Self::default();
        let mut read = || -> rusqlite::Result<()> {
            let mut query = file.prepare(query)?;
            let mut rows = query.query([])?;
            while let Some(row) = rows.next()? {
                match row.get::<_, Option<Vec<u8>>>(1)? {
                    Some(record) => {
                        history.digests.extend(record.as_chunks().0.iter().copied().map(u64::from_le_bytes))
                    }
                    None => drop(history.last_scns.insert(row.get::<_, i64>(0)?.cast_unsigned())),
                }
            }
            Ok(())
        };
        read().context(|| format!("cannot read the earlier replays in {}", target.display()))?;
        Ok(history)
    }

    pub(super) fn check_all_new(&self, commits: &[ExportCommit]) -> Result<()> {
        let recorded: Vec<_> = commits.iter().filter(|it| self.digests.contains(&it.digest)).collect();
        // An SCN alone is weak evidence, so it counts only where no key would show the repetition.
        let unrecorded = commits.iter().rposition(|it| self.last_scns.contains(&it.scn));
        let unrecorded = unrecorded.map(|last| &commits[..=last]).filter(|it| it.iter().any(|it| it.has_keyless_table));
        let (repeated, last_scn) = match (recorded.last(), unrecorded) {
            (Some(last), _) => (recorded.len(), last.scn),
            (None, Some(commits @ [.., last])) => (commits.len(), last.scn),
            _ => return Ok(()),
        };
        Err(Error::failed(format!(
            "an earlier replay has applied {} of this export, up to SCN {last_scn}; applying that again would duplicate rows or \
             end in ORA-00001",
            count(repeated as u64, "transaction")
        ))
        .fix("replay into a new file, or export only the transactions that commit later"))
    }
}

/// With a dot in front, a name that begins with `file:` is not taken for a URI.
fn open(target: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(Path::new(".").join(target), flags)
}

/// Records the commits that are applied, which is all of them if `replay` succeeded. A file that apply refused is
/// left unchanged.
pub(super) fn record(target: &Path, stream: &StreamName, commits: &[ExportCommit], replay: &Result<()>) -> Result<()> {
    let is_whole = replay.is_ok();
    let write = || -> rusqlite::Result<()> {
        let query = "SELECT coalesce(max(SCN), 0) FROM REDOFERRY_CHECKPOINT WHERE ORIGIN = ? AND POLICY = ?";
        let file = open(target, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        let applied_scn: i64 = file.query_row(query, [&stream.origin, &stream.policy], |row| row.get(0))?;
        drop(file);
        let applied = commits.iter().filter(|it| is_whole || it.scn <= applied_scn.cast_unsigned());
        let digests: Vec<_> = applied.map(|it| it.digest.to_le_bytes()).collect();
        if digests.is_empty() && !is_whole {
            return Ok(());
        }
        let mut file = open(target, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let file = file.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
        for (record, id) in digests.chunks(DIGESTS_PER_RECORD).zip(0_i64..) {
            let insert =
                "INSERT INTO REDOFERRY_RECORDS (ORIGIN, POLICY, KIND, ID, CONTENT) VALUES (?, ?, 'REPLAYED', ?, ?)";
            file.execute(insert, params![stream.origin, stream.policy, id, record.as_flattened()])?;
        }
        file.commit()
    };
    write().context(|| format!("the export is applied, but that could not be recorded in {}", target.display()))
}
