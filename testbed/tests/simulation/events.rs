//! What befalls whole nodes, and what their operators do.

use std::fs;
use std::path::Path;

use redoferry_capture::{MendStage, Mending, Request};
use redoferry_common::DriftRemedy;
use redoferry_queue::{Attachment, Role};
use redoferry_testbed::TABLES;

use crate::topology::{EDITED_TABLE, NODES, TARGET};
use crate::world::World;

const DAY_MILLIS: usize = 86_400_000;

fn back_up(file: &Path) {
    let backup = file.with_extension("backup");
    if file.exists() {
        let _ = fs::remove_file(&backup);
        rusqlite::Connection::open(file).unwrap().execute("VACUUM INTO ?", [backup.to_str()]).unwrap();
    }
}

/// With no backup, the file is simply lost.
fn restore(file: &Path) {
    for ending in ["db", "db-wal", "db-shm"] {
        let _ = fs::remove_file(file.with_extension(ending));
    }
    let _ = fs::copy(file.with_extension("backup"), file);
}

fn verify_and_repair(policy: Option<String>, to: Option<String>) -> Request {
    Request::Verify { policy, tables: Vec::new(), to, repair: true }
}

impl World {
    /// Now and then, one event.
    pub(crate) fn befall(&mut self) {
        for node in self.outdated.extract_if(.., |_| self.fate.one_in(8)) {
            self.topology.write_policies(node, false);
        }
        let (index, node) = (self.fate.below(self.checkers.len()), self.fate.below(NODES.len()));
        let (to, origin) =
            (self.topology.routes[index].to, self.topology.policies[self.topology.routes[index].policy].origin);
        let (target, outbox) = (self.topology.folder(to).join(TARGET), self.topology.state(origin).join("outbox.db"));
        let inbox = self.topology.state(node).join("inbox.db");
        match self.fate.below(300) {
            0..4 => self.stop(node, "power cuts", |_| true),
            4..8 => {
                let skew = self.fate.below(4 * DAY_MILLIS) as i64 - 2 * DAY_MILLIS as i64;
                self.fate.note("clock jumps", (NODES[node], skew));
                self.fate.state().skews_millis[node] = skew;
            }
            8..16 => back_up(&target),
            16..20 => {
                self.stop(to, "targets restored", |role| role == Role::Apply);
                restore(&target);
                let routes = self.topology.routes.iter().zip(&mut self.checkers);
                for (_, checker) in routes.filter(|(route, _)| route.to == to) {
                    checker.reached = 0;
                    checker.may_need_mending |= !self.topology.has_long_grace;
                }
            }
            20..22 => back_up(&inbox),
            22..24 => {
                self.stop(node, "inboxes lost or restored", |role| role != Role::Capture);
                restore(&inbox);
            }
            24..28 => back_up(&outbox),
            28 => {
                self.stop(origin, "outboxes lost or restored", |role| role != Role::Apply);
                restore(&outbox);
                for (route, checker) in self.topology.routes.iter().zip(&mut self.checkers) {
                    checker.may_need_mending |= self.topology.policies[route.policy].origin == origin;
                }
            }
            29..37 => self.edit_policy(index),
            37..40 => self.ask(index, "reloads", |policy, to| Request::Reload {
                policy,
                tables: Vec::new(),
                to,
                from_now: false,
                given_by: "dba".to_owned(),
            }),
            40..44 => self.ask(index, "verifications", verify_and_repair),
            44 => self.detach(index),
            45 if self.fate.one_in(2) => {
                self.fate.note("transactions in several parts", NODES[origin]);
                self.topology.sources[origin].server().database.commit_many(800);
            }
            46..66 => self.attend_to(index),
            66..106 => self.run_ddl(self.topology.policies[0].origin),
            _ => {}
        }
    }

    /// A few statements in a row, each perhaps with a transaction at its own SCN, on any thread.
    fn run_ddl(&mut self, node: usize) {
        let database = &mut self.topology.sources[node].server().database;
        for _ in (0..1 + self.fate.below(2)).filter(|_| self.topology.starts_now(node)) {
            let (table, ddl) = database.some_ddl();
            self.fate.note("DDL statements", (TABLES[table], ddl, database.scn));
            database.run_ddl(self.fate.below(database.threads.len()), table, ddl);
            if !self.fate.one_in(3) {
                database.commit_on(self.fate.below(database.threads.len()), &[table, 0]);
            }
        }
    }

    fn stop(&mut self, node: usize, why: &'static str, is_meant: impl Fn(Role) -> bool) {
        self.fate.note(why, NODES[node]);
        self.processes.iter_mut().filter(|it| it.node == node && is_meant(it.role)).for_each(|process| process.kill());
    }

    /// Each node gets the new files at a time of its own.
    fn edit_policy(&mut self, index: usize) {
        let route = &mut self.topology.routes[index];
        let policy = &mut self.topology.policies[route.policy];
        match self.fate.below(5) {
            0 | 1 if index == 2 => {
                route.is_withdrawn = !route.is_withdrawn;
                self.checkers[index].may_need_mending |= route.is_withdrawn;
            }
            0..3 if route.policy == 0 && policy.is_loaded => {
                policy.was_narrowed = true;
                if policy.tables.pop_if(|table| *table == EDITED_TABLE).is_none() {
                    policy.tables.push(EDITED_TABLE);
                }
            }
            3 if policy.is_loaded => policy.is_enabled = !policy.is_enabled,
            _ => policy.is_sync = !policy.is_sync,
        }
        self.fate
            .note("policy edits", (policy.name, &policy.tables, policy.is_enabled, policy.is_sync, route.is_withdrawn));
        self.outdated.extend(0..NODES.len());
    }

    fn ask(&self, index: usize, what: &'static str, request: impl FnOnce(Option<String>, Option<String>) -> Request) {
        let route = &self.topology.routes[index];
        let policy = &self.topology.policies[route.policy];
        let is_for_all = what == "reloads" && self.fate.one_in(2);
        let request = request(Some(policy.name.to_owned()), (!is_for_all).then(|| NODES[route.to].to_owned()));
        self.fate.note(what, &request);
        self.topology.outbox(policy.origin).add_request(&request).unwrap();
    }

    fn detach(&mut self, index: usize) {
        let route = &self.topology.routes[index];
        let policy = &self.topology.policies[route.policy];
        let outbox = self.topology.outbox(policy.origin);
        if let Some(stream) = outbox.stream(policy.name).unwrap() {
            self.fate.note("detachments", self.topology.describe(route));
            outbox.detach(&stream, NODES[route.to], "dba").unwrap();
            self.checkers[index].may_need_mending = true;
        }
    }

    /// Does what the origin's status asks for. A stop that nothing excuses is left standing, and fails the run.
    pub(crate) fn attend_to(&mut self, index: usize) {
        let route = &self.topology.routes[index];
        let policy = &self.topology.policies[route.policy];
        let outbox = self.topology.outbox(policy.origin);
        let Some(stream) = outbox.stream(policy.name).unwrap() else { return };
        // A row that redo doesn't give whole is read as of its commit, and later DDL forbids that.
        let is_overtaken = |message: &str| {
            message.contains("APP.D")
                && ["01466", "00942"].iter().any(|it| message.ends_with(&format!("its commit: ORA-{it}")))
        };
        if route.policy == 0 && outbox.alerts().unwrap().iter().any(|it| is_overtaken(&it.message)) {
            let (tables, given_by) = (Vec::new(), "dba".to_owned());
            let reload = |policy, _| Request::Reload { policy, tables, to: None, from_now: false, given_by };
            return self.ask(index, "reloads after DDL", reload);
        }
        let delivery = outbox.delivery(stream.id, NODES[route.to]).unwrap();
        // An order is confirmed once it is in the inbox, and is lost with that.
        let may_lack_order = self.fate.state().tally.contains_key("inboxes lost or restored");
        let checker = &mut self.checkers[index];
        checker.may_need_mending |= may_lack_order && matches!(delivery.attachment, Attachment::Resetting { .. });
        let report = &delivery.receipt.report;
        let is_held = report.failure.as_ref().is_some_and(|failure| failure.entry > 0);
        let mendings = redoferry_capture::mendings(&outbox, policy.name).unwrap();
        let is_under_way = |it: &Mending| it.destination == NODES[route.to] && it.stage == MendStage::UnderWay;
        // Disabling a policy or withdrawing a route forgets its mends.
        let is_held = is_held || report.is_mending && !mendings.iter().any(is_under_way);
        if !checker.may_need_mending {
            return;
        }
        if !(delivery.obstacle(&stream).is_some() || is_held || report.is_detached) {
            // A first comparison only reports what differs, and status then asks for `verify --repair`.
            let verifications = redoferry_capture::verifications(&outbox, policy.name).unwrap();
            let has_found_differences = verifications
                .iter()
                .any(|it| it.destination == NODES[route.to] && it.is_finished && it.unrepaired_count > 0);
            if has_found_differences && report.drifts().any(|drift| drift.remedy == DriftRemedy::Repair) {
                self.ask(index, "repairs that status asks for", verify_and_repair);
            }
            return;
        }
        let given_by = "dba".to_owned();
        match self.fate.one_in(3) {
            true => self.ask(index, "reloads to recover", |policy, to| Request::Reload {
                policy,
                tables: Vec::new(),
                to,
                from_now: false,
                given_by,
            }),
            false => self.ask(index, "mends", |policy, to| Request::Mend { policy, to, from_now: false, given_by }),
        }
    }
}
