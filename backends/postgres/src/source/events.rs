//! Turns a pass's transactions into capture's events.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use redoferry_capture::source::{Author, Event, LiveTables, RowChange, RowOp};
use redoferry_common::{Cell, Commit, LogPosition, Result, TableId, Timestamp, Xid};

use super::decoder::Decoder;
use super::pgoutput::{Begin, Message};
use super::registry::{Registry, Treatment, doubt};
use super::table::Table;

const CHANGES_PER_EVENT_MAX: usize = 1000;
const EVENT_WEIGHT_MAX: usize = 512 << 10;
const SECONDS_BEFORE_2000: i64 = 946_684_800;

/// Gives the catalog as the pass's snapshot shows it.
pub(super) type ReadCatalog<'a> = &'a mut dyn FnMut() -> Result<Rc<[Table]>>;

/// A message whose table is known.
enum Step {
    Begin(Commit),
    Applied,
    Row(Rc<Decoder>, RowOp, Bytes),
    Doubt(TableId, &'static str),
    Truncate(Vec<TableId>),
    Commit,
    /// It lies between transactions.
    Event(Event),
}

#[derive(Default)]
pub(super) struct Events {
    steps: VecDeque<Step>,
    /// Whether the last transaction among the steps lacks its end.
    pub needs_more: bool,
    commit: Commit,
    author: Author,
    /// The tables of the transaction that is being given. `None` until its `Begin` is, which an empty one never gets.
    tables: Option<Vec<TableId>>,
    ready: VecDeque<Event>,
}

fn commit_of(begin: Begin, position: LogPosition) -> Commit {
    let instant = jiff::Timestamp::from_second(begin.microseconds_since_2000 / 1_000_000 + SECONDS_BEFORE_2000);
    let time = instant.ok().map(|instant| jiff::tz::Offset::UTC.to_datetime(instant)).and_then(|it| {
        let [month, day, hour, minute, second] =
            [it.month(), it.day(), it.hour(), it.minute(), it.second()].map(i64::from);
        Timestamp::new([it.year().into(), month, day, hour, minute, second], 0)
    });
    Commit { xid: Xid { segment: 0, slot: 0, sequence: begin.xid }, position, time: time.unwrap_or_default() }
}

impl Events {
    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.ready.is_empty() && !self.needs_more
    }

    pub(super) fn add_between_transactions(&mut self, events: Vec<Event>) {
        self.steps.extend(events.into_iter().map(Step::Event));
    }

    pub(super) fn add_transaction(
        &mut self,
        (begin, position, messages): (Begin, LogPosition, Vec<Message>),
        registry: &mut Registry,
        catalog: ReadCatalog,
    ) -> Result<()> {
        let mut start = self.steps.len();
        self.steps.push_back(Step::Begin(commit_of(begin, position)));
        self.needs_more = true;
        messages.into_iter().try_for_each(|message| self.add(message, Some(&mut start), registry, catalog))
    }

    /// `start` is the place of the transaction's `Begin`, unless that is given already.
    pub(super) fn add(
        &mut self,
        message: Message,
        start: Option<&mut usize>,
        registry: &mut Registry,
        catalog: ReadCatalog,
    ) -> Result<()> {
        let step = match message {
            Message::Row { relation, op, tuples } => {
                let treatment = match registry.cached_treatment(&relation) {
                    Some(treatment) => treatment.clone(),
                    None => {
                        let is_begun = |table| {
                            let mut own = self.steps.range(start.as_deref().copied().unwrap_or(0)..);
                            start.is_none()
                                || own.any(|step| matches!(step, Step::Row(decoder, ..) if decoder.table == table))
                        };
                        let (treatment, events) = registry.treat(&relation, &catalog()?, is_begun);
                        match start {
                            Some(start) => events.into_iter().for_each(|event| {
                                self.steps.insert(*start, Step::Event(event));
                                *start += 1;
                            }),
                            // These can only be doubts.
                            None => self.add_between_transactions(events),
                        }
                        treatment
                    }
                };
                match treatment {
                    Treatment::Decode(decoder) => Step::Row(decoder, op, tuples),
                    Treatment::Doubt(table) => {
                        Step::Doubt(table, "its columns were altered in the middle of its changes")
                    }
                    Treatment::Ignore => return Ok(()),
                }
            }
            Message::Truncate(parts) => {
                let mut tables = Vec::from_iter(parts.iter().filter_map(|part| Some(registry.with_part(*part)?.id)));
                tables.sort();
                tables.dedup();
                let newest = catalog()?;
                let is_whole = |id: &TableId| {
                    let known = &registry.known[id].table;
                    let versions = newest.iter().filter(|table| table.id == known.id).chain([known]);
                    versions.flat_map(|table| &table.role.parts).all(|part| parts.contains(&part.id))
                };
                let in_part = tables.extract_if(.., |id| !is_whole(id));
                self.steps.extend(in_part.map(|id| Step::Doubt(id, "a partition was truncated")));
                Step::Truncate(registry.children_first(tables))
            }
            Message::Applied => Step::Applied,
            Message::Commit { .. } => {
                self.needs_more = false;
                Step::Commit
            }
            Message::Begin(_) => return Err(crate::errors::malformed()),
        };
        self.steps.push_back(step);
        Ok(())
    }

    /// `None` once the steps are used up.
    pub(super) fn next(&mut self, live: &LiveTables) -> Result<Option<Event>> {
        let (mut changes, mut weight) = (Vec::<RowChange>::new(), 0);
        while self.ready.is_empty() && changes.len() < CHANGES_PER_EVENT_MAX && weight < EVENT_WEIGHT_MAX {
            let Some(step) = self.steps.pop_front_if(|step| changes.is_empty() || matches!(step, Step::Row(..))) else {
                break;
            };
            match step {
                Step::Row(decoder, op, tuples) => {
                    let views = live.views_of(decoder.table);
                    if views.clone().next().is_none() {
                        continue;
                    }
                    match decoder.decode(op, &tuples, |id| views.clone().any(|view| view.compared.contains(&id)))? {
                        Some(change) => {
                            weight += Cell::weight(&change.before) + Cell::weight(&change.set);
                            changes.push(change);
                        }
                        None => self
                            .steps
                            .push_front(Step::Doubt(decoder.table, "the log lacks the old values of its rows")),
                    }
                }
                Step::Begin(commit) => (self.commit, self.author) = (commit, Author::Application),
                Step::Applied => self.author = Author::Apply,
                Step::Doubt(table, cause) => {
                    self.touch(table);
                    self.ready.push_back(doubt(table, cause));
                }
                Step::Truncate(tables) => {
                    tables.iter().for_each(|table| self.touch(*table));
                    self.ready.push_back(Event::Truncate(tables));
                }
                Step::Commit => {
                    self.ready
                        .extend(self.tables.take().map(|tables| Event::Commit { tables, schema_changes: Vec::new() }));
                }
                Step::Event(event) => self.ready.push_back(event),
            }
        }
        if !changes.is_empty() {
            changes.iter().for_each(|change| self.touch(change.table));
            self.ready.push_back(Event::Changes(changes));
        }
        Ok(self.ready.pop_front())
    }

    fn touch(&mut self, table: TableId) {
        let tables = self.tables.get_or_insert_with(|| {
            self.ready.push_back(Event::Begin { commit: self.commit, author: self.author });
            Vec::new()
        });
        if !tables.contains(&table) {
            tables.push(table);
        }
    }
}
