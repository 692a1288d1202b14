//! One run: a storm of faults, then a calm in which everything must come right.

use std::collections::BTreeSet;
use std::time::Duration;

use redoferry_common::environment;
use redoferry_queue::Role;

use crate::checker::Checker;
use crate::courier::Courier;
use crate::fate::{Fate, Planted, Seat, Tally};
use crate::lines::Lines;
use crate::process::Process;
use crate::topology::{NODES, Topology};
use crate::tracer::Tracer;

const CALM_ROUNDS_MAX: usize = 500;
/// Long enough for a mend to cross a relay by disk.
const ROUNDS_BETWEEN_OPERATOR_LOOKS: usize = 100;
const STEPS_PER_ROUND_MAX: usize = 60;

pub(crate) struct World {
    /// First, so that they end before their folders go.
    pub processes: Vec<Process>,
    pub fate: Fate,
    pub topology: Topology,
    /// One for each route.
    pub checkers: Vec<Checker>,
    /// The nodes that have yet to get the edited policies.
    pub outdated: BTreeSet<usize>,
    lines: Lines,
    couriers: Vec<Courier>,
    tracer: Option<Tracer>,
}

impl World {
    pub(crate) fn new(seed: u64, planted: Option<Planted>) -> Self {
        let fate = Fate::new(seed, planted);
        environment::install(Seat { fate: fate.clone(), node: 0, baton: None });
        let topology = Topology::new(&fate);
        let has_role = |node, role| match role {
            Role::Capture => topology.policies.iter().any(|policy| policy.origin == node),
            Role::Transport => topology.links.iter().any(|link| link.ends.contains(&node)),
            Role::Apply => topology.routes.iter().any(|route| route.to == node),
        };
        let roles =
            (0..NODES.len()).flat_map(|node| [Role::Capture, Role::Transport, Role::Apply].map(|it| (node, it)));
        let processes =
            roles.filter(|(node, role)| has_role(*node, *role)).map(|(node, role)| Process::new(node, role, &fate));
        let ways =
            topology.links.iter().filter(|link| link.has_disk).flat_map(|it| [it.ends, [it.ends[1], it.ends[0]]]);
        let couriers = ways.map(|[from, to]| Courier::new(topology.disk(from, to), topology.disk(to, from))).collect();
        let mut checkers = Vec::from_iter(topology.routes.iter().map(|_| Checker::new()));
        for (route, checker) in topology.routes.iter().zip(&mut checkers) {
            checker.may_need_mending = route.is_withdrawn && !topology.policies[route.policy].is_loaded;
        }
        let (processes, lines) = (processes.collect(), Lines::new(&topology, &fate));
        let tracer = fate.state().is_traced.then(Tracer::default);
        Self { processes, fate, topology, checkers, outdated: BTreeSet::new(), lines, couriers, tracer }
    }

    pub(crate) fn run(mut self) -> Result<Tally, String> {
        for round in 0..30 + self.fate.below(70) {
            for source in self.sources() {
                let database = &mut source.server().database;
                if round % 8 == 0 {
                    database.write_buffers();
                }
                database.steps_left = 6;
                database.let_time_pass();
            }
            self.befall();
            self.round(20 + self.fate.below(300))?;
        }
        self.calm_down();
        let mut unfinished = None;
        for round in 1..=CALM_ROUNDS_MAX {
            for source in self.sources() {
                let database = &mut source.server().database;
                database.settle();
                (0..database.threads.len()).filter(|_| round % 8 == 1).for_each(|thread| database.switch(thread));
            }
            self.round(700)?;
            if round % ROUNDS_BETWEEN_OPERATOR_LOOKS == 8 {
                (0..self.checkers.len()).for_each(|route| self.attend_to(route));
            }
            if round >= 8 && round % 4 == 0 {
                unfinished = self.unfinished();
                if unfinished.is_none() {
                    return Ok(self.fate.state().tally.clone());
                }
            }
        }
        let conditions = Vec::from_iter((0..NODES.len()).map(|node| self.topology.outbox(node).alerts().unwrap()));
        Err(format!("{}\n  conditions: {conditions:?}", unfinished.unwrap_or_default()))
    }

    fn sources(&self) -> Vec<redoferry_testbed::Shared> {
        let origins = self.processes.iter().filter(|process| process.role == Role::Capture);
        origins.map(|process| self.topology.sources[process.node].clone()).collect()
    }

    fn calm_down(&mut self) {
        self.fate.note("calms", ());
        self.fate.state().is_stormy = false;
        self.sources().iter().for_each(|source| source.server().breaks_one_in = u32::MAX);
        self.topology.policies.iter_mut().for_each(|policy| policy.is_enabled = true);
        self.topology.routes.iter_mut().for_each(|route| route.is_withdrawn = false);
        (0..NODES.len()).for_each(|node| self.topology.write_policies(node, true));
    }

    /// Moves the clock on, and lets the threads that are due run in a random order.
    fn round(&mut self, millis: usize) -> Result<(), String> {
        self.fate.state().elapsed += Duration::from_millis(millis as u64);
        self.couriers.iter_mut().filter(|_| self.fate.one_in(3)).for_each(|courier| courier.travel(&self.fate));
        self.processes.iter_mut().for_each(|process| process.start_if_due(&self.topology, &self.lines));
        for _ in 0..STEPS_PER_ROUND_MAX {
            let now = self.fate.elapsed();
            let due = self
                .processes
                .iter()
                .enumerate()
                .flat_map(|(at, it)| it.due_threads(now).map(move |thread| (at, thread)));
            let due: Vec<_> = due.collect();
            let Some(&(at, thread)) = due.get(self.fate.below(due.len().max(1))) else { break };
            let writes = self.writes();
            self.processes[at].step(thread)?;
            if self.writes() > writes {
                self.tracer.iter_mut().for_each(|tracer| tracer.follow(&self.topology));
            }
            if self.processes[at].role == Role::Apply && self.writes() > writes {
                self.check(self.processes[at].node)?;
            }
        }
        Ok(())
    }

    fn writes(&self) -> u64 {
        self.fate.state().tally.get("durable writes").copied().unwrap_or(0)
    }

    fn check(&mut self, node: usize) -> Result<(), String> {
        for (route, checker) in self.topology.routes.iter().zip(&mut self.checkers).filter(|(it, _)| it.to == node) {
            let name = self.topology.describe(route);
            if checker.check(&self.topology, route).map_err(|fault| format!("{name}: {fault}"))? {
                self.fate.note("targets compared", (name, checker.reached));
            }
        }
        Ok(())
    }

    fn unfinished(&mut self) -> Option<String> {
        let topology = &self.topology;
        let mut routes = topology.routes.iter().zip(&mut self.checkers);
        routes.find_map(|(route, checker)| {
            Some(format!("{}: {}", topology.describe(route), checker.unfinished(topology, route)?))
        })
    }
}
