//! Reading, for an operator, the transactions that a destination has not applied.

use redoferry_common::config::Config;
use redoferry_common::{
    Change, Entry, Error, Failure, Result, Shutdown, StreamName, StreamPosition, TableId, TableSchema,
};
use redoferry_queue::Inbox;

use crate::feed::Feed;
use crate::parking::{Aside, Skip};
use crate::records::RecordKind;
use crate::tables::Tables;
use crate::target::{Connector, Target};

/// A transaction that is parked, or was skipped.
pub struct SetAside {
    pub failure: Failure,
    pub skipped: Option<Skip>,
}

/// The first changes of a transaction, with the schemas that name their columns.
#[derive(Default)]
pub struct Kept {
    pub schemas: Vec<(TableId, TableSchema)>,
    pub changes: Vec<Change>,
    pub change_count: u64,
}

impl Kept {
    fn add(&mut self, part: &Entry, changes_max: usize) {
        self.change_count += part.changes().len() as u64;
        self.changes.extend(part.changes().iter().take(changes_max - self.changes.len()).cloned());
    }
}

fn look<T: Default>(
    config: &Config,
    stream: &StreamName,
    read: impl FnOnce(&mut dyn Target) -> Result<T>,
) -> Result<T> {
    let mut found = T::default();
    let keep = |target: &mut dyn Target| read(target).map(|value| found = value);
    Connector::default().with_target(config, stream, &Shutdown::default(), keep)?;
    Ok(found)
}

fn all_aside(target: &mut dyn Target) -> Result<Vec<(u64, Aside)>> {
    let mut all = [RecordKind::Parked.load(target)?, RecordKind::Skipped.load(target)?].concat();
    all.sort_by_key(|(entry, _)| *entry);
    Ok(all)
}

/// Oldest first.
pub fn set_aside(config: &Config, stream: &StreamName) -> Result<Vec<SetAside>> {
    let all = look(config, stream, all_aside)?.into_iter();
    Ok(all.map(|(_, aside)| SetAside { failure: aside.failure, skipped: aside.skip }).collect())
}

/// The held, parked or skipped transaction whose first entry this is.
pub fn kept_transaction(config: &Config, stream: &StreamName, entry: u64, changes_max: usize) -> Result<Option<Kept>> {
    let policy = config.policy_named(&stream.policy);
    let policy = policy.ok_or_else(|| Error::usage(format!("there is no policy {}", stream.policy)))?;
    let inbox = Inbox::open_unconverted(&config.state_folder)?;
    let mut position: StreamPosition = inbox.receipt(stream)?.report.applied;
    look(config, stream, |target| {
        let mut kept =
            Kept { schemas: Tables::load(target, config.clone().into(), policy.clone())?.schemas(), ..Kept::default() };
        if let Some((_, aside)) = all_aside(target)?.iter().find(|(first, _)| *first == entry) {
            for number in entry..=aside.last_entry {
                kept.add(&Aside::part(target, number)?, changes_max);
            }
            return Ok(Some(kept));
        }
        let mut feed = Feed::new(&inbox, stream);
        if position.entry + 1 != entry || feed.refresh()? < entry {
            return Ok(None);
        }
        loop {
            let (part, behind) = feed.entry_after(position)?;
            kept.add(part, changes_max);
            if !part.continues() {
                return Ok(Some(kept));
            }
            position = behind;
        }
    })
}
