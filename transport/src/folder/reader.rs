//! Takes the peer's bundles from the folder, and remembers what to make of those that stay there.

use std::collections::{BTreeMap, VecDeque};
use std::ffi::{OsStr, OsString};
use std::io;

use redoferry_common::config::LinkKind;
use redoferry_common::{Error, ErrorKind, Result};
use redoferry_queue::Severity;

use super::medium::{BUNDLE, Files, Look, Medium, has_ending};
use crate::bundle::seal::{BUNDLE_BYTES_MAX, HEADER_BYTES_MAX, Header};
use crate::bundle::{Content, Exchange, Leftover, Room, Taken, Troubles};

/// Every rejection is logged. The newest few also show in `redoferry status`, for a day at most.
const REJECTIONS_SHOWN_MAX: usize = 16;
const REJECTION_SHOWN_SECONDS: u64 = 86_400;
/// In a folder that several pairs share, their bundles come and go sooner than this.
const FOREIGN_AFTER_SECONDS: u64 = 3;

#[derive(Default)]
pub(super) struct Reader {
    known: BTreeMap<OsString, (Look, Verdict)>,
    rejections: VecDeque<Rejection>,
}

enum Verdict {
    /// Stored or rejected but still there, or another link's.
    Done,
    /// It failed once, perhaps because it is still being copied.
    Suspect,
    Foreign {
        from: String,
        to: String,
        since: i64,
    },
    Waiting(Leftover),
}

struct Rejection {
    /// It is shown until somebody removes this file.
    file: OsString,
    error: Error,
    at: i64,
}

impl Reader {
    /// The next disk may hold other files under the same names.
    pub(super) fn forget_files(&mut self) {
        self.known.clear();
    }

    pub(super) fn next_due<'a>(
        &mut self,
        exchange: &Exchange,
        files: &'a Files,
        now: i64,
    ) -> Result<Option<(&'a OsStr, Look)>> {
        self.known.retain(|name, (look, _)| files.get(name) == Some(look));
        self.rejections.retain(|it| files.contains_key(&it.file) && now.abs_diff(it.at) < REJECTION_SHOWN_SECONDS);
        let room = Room::measure(exchange)?;
        for (name, look) in files.iter().filter(|(name, _)| has_ending(name, BUNDLE)) {
            let is_due = match self.known.get(name) {
                None | Some((_, Verdict::Suspect)) => true,
                Some((_, Verdict::Waiting(leftover))) => leftover.is_due(&room),
                Some(_) => false,
            };
            if is_due {
                return Ok(Some((name, *look)));
            }
        }
        Ok(None)
    }

    /// Whether the file that was just read deserves a pause and a second look.
    pub(super) fn is_undecided(&self) -> bool {
        self.known.values().any(|(_, verdict)| matches!(verdict, Verdict::Suspect))
    }

    pub(super) fn oldest_waiting(&self) -> Option<u64> {
        let serial = |(_, verdict): &(Look, Verdict)| match verdict {
            Verdict::Waiting(leftover) => Some(leftover.serial),
            _ => None,
        };
        self.known.values().filter_map(serial).min()
    }

    /// Returns what the file said, if it is the peer's bundle.
    pub(super) fn read(
        &mut self,
        exchange: &Exchange,
        medium: &Medium,
        (name, look): (&OsStr, Look),
        now: i64,
    ) -> Result<Option<(Content, Taken)>> {
        let mut content = match open(exchange, medium, (name, look), now) {
            Ok(Ok(content)) => content,
            Ok(Err(verdict)) => return Ok(self.remember(name, look, verdict)),
            Err(_) if !self.known.contains_key(name) => return Ok(self.remember(name, look, Verdict::Suspect)),
            Err(error) => {
                self.reject(medium, name, error, now);
                return Ok(self.remember(name, look, Verdict::Done));
            }
        };
        let tried_with = Room::measure(exchange)?;
        let mut taken = exchange.take(&mut content)?;
        if !self.known.contains_key(name) {
            medium.traffic.count_received(look.bytes as usize);
        }
        let mut verdict = Verdict::Done;
        if !taken.without_room.is_empty() {
            let afters = std::mem::take(&mut taken.without_room);
            verdict =
                Verdict::Waiting(Leftover { serial: content.stamp.serial, bytes: look.bytes, afters, tried_with });
        } else if let Some(refusal) = taken.refusals.pop() {
            self.reject(medium, name, refusal, now);
        } else if medium.remove(name) {
            self.known.remove(name);
            return Ok(Some((content, taken)));
        }
        self.known.insert(name.to_owned(), (look, verdict));
        Ok(Some((content, taken)))
    }

    fn remember<T>(&mut self, name: &OsStr, look: Look, verdict: Verdict) -> Option<T> {
        self.known.insert(name.to_owned(), (look, verdict));
        None
    }

    fn reject(&mut self, medium: &Medium, name: &OsStr, error: Error, now: i64) {
        // A newer one is read after the upgrade.
        let file = if error.kind() == ErrorKind::NewerFormat { name.to_owned() } else { medium.set_aside(name) };
        let error = error.within(format!("rejected {}", file.display()));
        let error = error.fix("remove that file, and check the disk if this recurs; what it held is sent again");
        if self.rejections.len() == REJECTIONS_SHOWN_MAX {
            // The hub logs only what is still shown when it next looks.
            self.rejections.pop_front().into_iter().for_each(|oldest| tracing::warn!("{}", oldest.error));
        }
        self.rejections.push_back(Rejection { file, error, at: now });
    }

    pub(super) fn report(&self, now: i64, troubles: &mut Troubles) {
        let mut warn = |subject: String, error: Error| troubles.entry(subject).or_insert((Severity::Warning, error)).0;
        for Rejection { file, error, .. } in &self.rejections {
            warn(file.display().to_string(), error.clone());
        }
        let foreign = self.known.iter().filter_map(|(name, (_, verdict))| match verdict {
            Verdict::Foreign { from, to, since } if now.abs_diff(*since) >= FOREIGN_AFTER_SECONDS => {
                Some((name, from, to))
            }
            _ => None,
        });
        for (name, from, to) in foreign.take(REJECTIONS_SHOWN_MAX) {
            let message = format!("{} is meant for another node or link, from {from:.64} to {to:.64}", name.display());
            let fix = format!("it is left where it is; take the disk to {to:.64}, unless that node shares this folder");
            warn(format!("from {from:.64} to {to:.64}"), Error::failed(message).fix(fix));
        }
        if self.oldest_waiting().is_some() {
            let error = Error::transient("bundles wait there until the inbox has room");
            warn("inbox".to_owned(), error.fix("leave the disk in while apply catches up, or raise `inbox_limit`"));
        }
    }
}

/// The outer error is a reason to reject the file, and the inner one a reason to leave it alone.
fn open(
    exchange: &Exchange,
    medium: &Medium,
    (name, look): (&OsStr, Look),
    now: i64,
) -> Result<Result<Content, Verdict>> {
    let read = |bytes_max| match medium.read(name, bytes_max) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        bytes => bytes.map(Some).map_err(|cause| Error::failed(format!("it can't be read: {cause}"))),
    };
    let Some(start) = read(HEADER_BYTES_MAX)? else { return Ok(Err(Verdict::Done)) };
    let (Header { from, to, .. }, _) = Header::read(&start)?;
    let config = &exchange.setup.config;
    if (&from, &to) != (&exchange.peer, &config.node) {
        let is_here = |kind: &LinkKind| matches!(kind, LinkKind::Folder { path, .. } if *path == medium.path);
        let is_own = from == config.node || to == config.node && config.links_to(&from).any(|link| is_here(&link.kind));
        return Ok(Err(if is_own { Verdict::Done } else { Verdict::Foreign { from, to, since: now } }));
    }
    if look.bytes > BUNDLE_BYTES_MAX as u64 {
        return Err(Error::failed(format!("it is larger than the limit of {} MiB", BUNDLE_BYTES_MAX >> 20)));
    }
    read(BUNDLE_BYTES_MAX)?.map_or(Ok(Err(Verdict::Done)), |bundle| exchange.unseal(&bundle).map(Ok))
}
