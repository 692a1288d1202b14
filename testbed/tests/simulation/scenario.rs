//! One run: a time of faults, and then a time without, in which every target must become equal to its source.

use crate::cluster::Cluster;
use crate::simulator::{Counters, NODES, PlantedBug};
use crate::{events, operator};

/// Long enough for a mend to cross a relay by disk.
const ROUNDS_BETWEEN_OPERATOR_VISITS: usize = 100;

pub(crate) fn run(seed: u64, bug: Option<PlantedBug>, recovery_rounds: usize) -> Result<Counters, String> {
    let mut cluster = Cluster::new(seed, bug);
    for round in 0..30 + cluster.sim.below(70) {
        for mut server in cluster.topology.active_sources() {
            if round % 8 == 0 {
                server.database.write_buffers();
            }
            server.database.steps_left = 6;
            server.database.let_time_pass();
        }
        events::perhaps_one(&mut cluster);
        cluster.round(20 + cluster.sim.below(300))?;
    }
    cluster.end_faults();
    let mut unfinished = String::new();
    for round in 1..=recovery_rounds {
        for mut server in cluster.topology.active_sources() {
            server.database.settle();
            (0..server.database.threads.len()).filter(|_| round % 8 == 1).for_each(|it| server.database.switch(it));
        }
        cluster.round(700)?;
        if round % ROUNDS_BETWEEN_OPERATOR_VISITS == 8 && !cluster.sim.is_unattended {
            (0..cluster.checkers.len()).for_each(|route| operator::follow_status(&mut cluster, route));
        }
        if round >= 8 && round % 4 == 0 {
            let Some(reason) = cluster.unfinished() else { return Ok(cluster.sim.state().counters.clone()) };
            unfinished = reason;
        }
    }
    let alerts = Vec::from_iter((0..NODES.len()).map(|node| cluster.topology.outbox(node).alerts().unwrap()));
    Err(format!("{unfinished}\n  alerts: {alerts:?}"))
}
