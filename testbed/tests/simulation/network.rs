//! The lines that carry sessions: slow, cut at any byte, and sometimes without either end noticing.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use redoferry_common::{ApplyReport, Receipt, Result};
use redoferry_queue::Outbox;

use crate::simulator::{NODES, PlantedBug, Simulator};
use crate::switchboard::Switchboard;
use crate::topology::Topology;

const IN_FLIGHT_BYTES_MAX: usize = 200_000;

struct Line {
    /// The first node dials.
    ends: [usize; 2],
    /// The id of the connection that the line carries now.
    connection: u64,
    /// The connection that each end takes to be open.
    known: [Option<u64>; 2],
    /// What is on its way to each end.
    in_flight: [VecDeque<u8>; 2],
    up_at: Duration,
}

#[derive(Clone)]
pub(crate) struct Network {
    lines: Arc<Mutex<Vec<Line>>>,
    keys: Vec<String>,
    state_folders: Vec<PathBuf>,
    sim: Simulator,
}

impl Network {
    pub(crate) fn new(topology: &Topology, sim: &Simulator) -> Self {
        let line = |ends| {
            let (connection, (known, in_flight, up_at)) = (sim.state().rng.u64(..), Default::default());
            Line { ends, connection, known, in_flight, up_at }
        };
        let lines = topology.links.iter().filter(|link| link.has_line).map(|link| line(link.ends)).collect();
        let state_folders = (0..NODES.len()).map(|node| topology.state(node)).collect();
        Self { lines: Arc::new(Mutex::new(lines)), keys: topology.keys.clone(), state_folders, sim: sim.clone() }
    }

    fn each_of(&self, node: usize, mut act: impl FnMut(&mut Line, usize)) {
        for line in self.lines.lock().unwrap().iter_mut() {
            line.ends.iter().position(|end| *end == node).into_iter().for_each(|end| act(line, end));
        }
    }

    fn cut(&self, line: &mut Line, outage_millis: usize) {
        line.up_at = line.up_at.max(self.sim.elapsed() + Duration::from_millis(outage_millis as u64));
        (line.connection, line.in_flight) = (self.sim.state().rng.u64(..), Default::default());
    }

    pub(crate) fn forget_connections(&self, node: usize) {
        self.each_of(node, |line, end| {
            line.known[end] = None;
            self.cut(line, 0);
        });
    }

    pub(crate) fn deliver(&self, node: usize, switchboard: &mut Switchboard) {
        let sim = &self.sim;
        self.each_of(node, |line, end| {
            if sim.fault_one_in(60) {
                sim.count("lines cut", line.ends);
                self.cut(line, sim.below(if sim.one_in(4) { 8000 } else { 300 }));
            }
            if let Some(old) = line.known[end].take_if(|old| *old != line.connection && sim.one_in(4)) {
                switchboard.close(old);
            }
            if sim.elapsed() < line.up_at {
                return;
            }
            if line.known[end].replace(line.connection) != Some(line.connection) {
                let peer = line.ends[1 - end];
                switchboard.open(line.connection, NODES[peer], &self.keys[peer], end == 0).unwrap();
            }
            let waiting = line.in_flight[end].len();
            let arrived =
                line.in_flight[end].drain(..if sim.fault_one_in(3) { sim.below(waiting + 1) } else { waiting });
            let (arrived, room) = (arrived.collect(), if sim.fault_one_in(4) { 64 + sim.below(500) } else { 100_000 });
            let has_room = line.in_flight[1 - end].len() < IN_FLIGHT_BYTES_MAX;
            switchboard.deliver(line.connection, arrived, has_room.then_some(room));
        });
    }

    /// Puts what the node sends on its lines, and returns the number of bytes.
    pub(crate) fn collect(&self, node: usize, switchboard: &mut Switchboard) -> usize {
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
        // Receipts alone are smaller, so batches have left.
        if sent_bytes > 500 && self.sim.bug == Some(PlantedBug::PurgeOnSending) {
            let _a_crash_may_come_between = purge_as_if_applied(&self.state_folders[node]);
        }
        sent_bytes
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
