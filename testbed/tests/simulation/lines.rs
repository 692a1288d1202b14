//! The lines that carry sessions: slow, cut at any byte, and sometimes without a word to either end.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redoferry_common::{ApplyReport, Receipt, Result};
use redoferry_queue::Outbox;

use crate::fate::{Fate, Planted};
use crate::switchboard::Switchboard;
use crate::topology::{NODES, Topology};

const IN_FLIGHT_BYTES_MAX: usize = 200_000;

struct Line {
    /// The first one dials.
    ends: [usize; 2],
    /// Names the connection that it carries now.
    connection: u64,
    /// The connection that each end believes in.
    known: [Option<u64>; 2],
    /// What is on its way to each end.
    in_flight: [VecDeque<u8>; 2],
    up_at: Duration,
}

#[derive(Clone)]
pub(crate) struct Lines {
    lines: Arc<Mutex<Vec<Line>>>,
    keys: Vec<String>,
    states: Vec<PathBuf>,
    fate: Fate,
}

impl Lines {
    pub(crate) fn new(topology: &Topology, fate: &Fate) -> Self {
        let line = |ends| {
            let (connection, (known, in_flight, up_at)) = (fate.state().rng.u64(..), Default::default());
            Line { ends, connection, known, in_flight, up_at }
        };
        let lines = topology.links.iter().filter(|link| link.has_line).map(|link| line(link.ends)).collect();
        let states = (0..NODES.len()).map(|node| topology.state(node)).collect();
        Self { lines: Arc::new(Mutex::new(lines)), keys: topology.keys.clone(), states, fate: fate.clone() }
    }

    fn each_of(&self, node: usize, mut act: impl FnMut(&mut Line, usize)) {
        for line in self.lines.lock().unwrap().iter_mut() {
            line.ends.iter().position(|end| *end == node).into_iter().for_each(|end| act(line, end));
        }
    }

    fn cut(&self, line: &mut Line, outage_millis: usize) {
        line.up_at = line.up_at.max(self.fate.elapsed() + Duration::from_millis(outage_millis as u64));
        (line.connection, line.in_flight) = (self.fate.state().rng.u64(..), Default::default());
    }

    pub(crate) fn forget_connections(&self, node: usize) {
        self.each_of(node, |line, end| {
            line.known[end] = None;
            self.cut(line, 0);
        });
    }

    pub(crate) fn deliver(&self, node: usize, switchboard: &mut Switchboard) {
        let fate = &self.fate;
        self.each_of(node, |line, end| {
            if fate.strikes(60) {
                fate.note("lines cut", line.ends);
                self.cut(line, fate.below(if fate.one_in(4) { 8000 } else { 300 }));
            }
            line.known[end]
                .take_if(|old| *old != line.connection && fate.one_in(4))
                .into_iter()
                .for_each(|old| switchboard.close(old));
            if fate.elapsed() < line.up_at {
                return;
            }
            if line.known[end].replace(line.connection) != Some(line.connection) {
                let peer = line.ends[1 - end];
                switchboard.open(line.connection, NODES[peer], &self.keys[peer], end == 0).unwrap();
            }
            let waiting = line.in_flight[end].len();
            let arrived = line.in_flight[end].drain(..if fate.strikes(3) { fate.below(waiting + 1) } else { waiting });
            let (arrived, room) = (arrived.collect(), if fate.strikes(4) { 64 + fate.below(500) } else { 100_000 });
            let has_room = line.in_flight[1 - end].len() < IN_FLIGHT_BYTES_MAX;
            switchboard.deliver(line.connection, arrived, has_room.then_some(room));
        });
    }

    /// Says whether anything left.
    pub(crate) fn collect(&self, node: usize, switchboard: &mut Switchboard) -> bool {
        let mut sent_bytes = 0;
        self.each_of(node, |line, end| {
            match line.known[end].filter(|it| *it == line.connection).map(|id| switchboard.collect(id)) {
                Some(Some(bytes)) => {
                    sent_bytes += bytes.len();
                    line.in_flight[1 - end].extend(bytes);
                }
                Some(None) => self.cut(line, 0),
                None => {}
            }
        });
        // More than receipts take, so batches have left.
        if sent_bytes > 500 && self.fate.state().planted == Some(Planted::PurgeOnSending) {
            let _a_crash_may_come_between = purge_as_if_applied(&self.states[node]);
        }
        sent_bytes > 0
    }
}

fn purge_as_if_applied(state_folder: &Path) -> Result<()> {
    let outbox = Outbox::open(state_folder)?;
    for stream in outbox.streams()? {
        let report = ApplyReport { applied: stream.head, ..ApplyReport::default() };
        outbox.record_receipt(stream.id, "the link", &Receipt { stored: stream.head, report, ..Receipt::default() })?;
        outbox.purge(stream.id, &["the link"], &[], Duration::ZERO)?;
    }
    Ok(())
}
