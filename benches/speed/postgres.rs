//! Redoferry beside PostgreSQL's own logical replication, on real servers with their default durability.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::shaped_line::ShapedLine;
use crate::support::postgres::{Server, Servers};
use crate::support::*;
use crate::{Target, report, scaled};

const TABLES: [&str; 5] = ["pgbench_accounts", "pgbench_branches", "pgbench_tellers", "pgbench_history", "finish"];
const SCALE: u64 = 2;
const CLIENTS: usize = 4;
const LOADED: &str = "SELECT count(*) FROM pgbench_accounts";

#[derive(Clone, Copy, Default)]
struct Cost {
    seconds: f64,
    /// Counted only on the shaped line.
    bytes: u64,
}

/// One way to replicate, over loopback or over the shaped line.
trait Contender {
    fn source(&self) -> &Server;
    fn target(&self) -> &Server;
    fn line(&self) -> Option<&ShapedLine>;
    /// Begins to replicate, and returns when the first rows are all at the target.
    fn load(&mut self);
    fn stop(&mut self);
    fn resume(&mut self);
}

fn await_at(server: &Server, query: &str, expected: &str) {
    let mut session = server.session();
    while session.value(query).ok().as_deref() != Some(expected) {
        sleep(Duration::from_millis(20));
    }
}

/// Both ends have pgbench's tables with their keys, and only the source has rows.
fn make_tables(source: &Server, target: &Server) {
    source.pgbench(&["--initialize", "--quiet", &format!("--scale={SCALE}")]);
    target.pgbench(&["--initialize", "--init-steps=dtp"]);
    [source, target].iter().for_each(|server| server.run("CREATE TABLE finish (id integer PRIMARY KEY)"));
}

/// The first load, and the catching up.
fn measure(contender: &mut dyn Contender) -> [Cost; 2] {
    let timed = |contender: &mut dyn Contender, work: &dyn Fn(&mut dyn Contender)| {
        [contender.source(), contender.target()].iter().for_each(|server| server.run("CHECKPOINT"));
        let (_, started) = (contender.line().map(ShapedLine::take_bytes), Instant::now());
        work(contender);
        // The peer commits without waiting for the disk, so both end with one commit that does.
        contender.target().run("SELECT pg_logical_emit_message(true, 'benchmark', '')");
        Cost { seconds: started.elapsed().as_secs_f64(), bytes: contender.line().map_or(0, ShapedLine::take_bytes) }
    };
    let load = timed(contender, &|contender| contender.load());
    contender.stop();
    let each = format!("--transactions={}", scaled(100_000) / CLIENTS);
    contender.source().run("ALTER DATABASE postgres SET synchronous_commit = off");
    contender.source().pgbench(&[
        &format!("--client={CLIENTS}"),
        &each,
        "--protocol=prepared",
        "--random-seed=1",
        "--no-vacuum",
    ]);
    contender.source().run("ALTER DATABASE postgres RESET synchronous_commit; INSERT INTO finish VALUES (1)");
    let backlog = timed(contender, &|contender| {
        contender.resume();
        await_at(contender.target(), "SELECT count(*) FROM finish", "1");
    });
    TABLES.iter().for_each(|table| assert_eq!(contender.target().content(table), contender.source().content(table)));
    [load, backlog]
}

/// Its tables keep their default replica identity, with which it sends the least.
struct Peer(Server, Server, Option<ShapedLine>);

impl Peer {
    fn new(is_shaped: bool) -> Self {
        let (source, target) = (Server::start(""), Server::start("wal_retrieve_retry_interval = 100ms"));
        make_tables(&source, &target);
        source.run("CREATE PUBLICATION everything FOR ALL TABLES");
        let line = is_shaped.then(|| ShapedLine::to(source.cluster.port));
        Self(source, target, line)
    }
}

impl Contender for Peer {
    fn source(&self) -> &Server {
        &self.0
    }

    fn target(&self) -> &Server {
        &self.1
    }

    fn line(&self) -> Option<&ShapedLine> {
        self.2.as_ref()
    }

    fn load(&mut self) {
        let (port, password) = (self.line().map_or(self.0.cluster.port, |line| line.port), &self.0.cluster.password);
        let login = format!("host=127.0.0.1 port={port} user=postgres password={password}");
        self.1.run(&format!("CREATE SUBSCRIPTION peer CONNECTION '{login}' PUBLICATION everything"));
        await_at(&self.1, "SELECT bool_and(srsubstate IN ('f', 's', 'r')) FROM pg_subscription_rel", "t");
    }

    fn stop(&mut self) {
        await_at(&self.1, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel", "t");
        self.1.run("ALTER SUBSCRIPTION peer DISABLE");
        await_at(&self.0, "SELECT bool_or(active) FROM pg_replication_slots", "f");
    }

    fn resume(&mut self) {
        self.1.run("ALTER SUBSCRIPTION peer ENABLE");
    }
}

/// It has default settings, and the set-up that `check --sql` prints.
struct Redoferry(Servers, Option<ShapedLine>);

impl Redoferry {
    fn new(is_shaped: bool) -> Self {
        let mut servers = Servers::new("", "cycle = '1s'\n[[table]]\nname = 'public.*'");
        make_tables(&servers.source, &servers.target);
        servers.source.prepare_for(&servers.pair.hq);
        servers.target.prepare_for(&servers.pair.ship);
        // The relay carries only TCP.
        let line = is_shaped.then(|| {
            let Pair { hq, ship, .. } = &mut servers.pair;
            let address = ship.block.split('"').find(|part| part.starts_with("127.0.0.1:")).unwrap().to_owned();
            let line = ShapedLine::to(address.rsplit(':').next().unwrap().parse().unwrap());
            link(hq, ship, TCP);
            hq.write(
                "policies/nodes.toml",
                &hq.read("policies/nodes.toml").replace(&address, &format!("127.0.0.1:{}", line.port)),
            );
            line
        });
        Self(servers, line)
    }
}

impl Contender for Redoferry {
    fn source(&self) -> &Server {
        &self.0.source
    }

    fn target(&self) -> &Server {
        &self.0.target
    }

    fn line(&self) -> Option<&ShapedLine> {
        self.1.as_ref()
    }

    fn load(&mut self) {
        self.resume();
        let last_row = format!("{LOADED} WHERE aid = {}", SCALE * 100_000);
        await_at(self.target(), &last_row, "1");
        await_at(self.target(), "SELECT count(*) FROM pgbench_tellers", &(SCALE * 10).to_string());
    }

    fn stop(&mut self) {
        self.0.wait();
        [&mut self.0.pair.hq, &mut self.0.pair.ship].into_iter().for_each(|node| node.stop(OPERATOR));
    }

    fn resume(&mut self) {
        self.0.pair.ship.start(OPERATOR);
        self.0.pair.hq.start(OPERATOR);
    }
}

fn compare(is_shaped: bool) {
    let (ours, peers) = (measure(&mut Redoferry::new(is_shaped)), measure(&mut Peer::new(is_shaped)));
    let place = if is_shaped { "at 2 Mbit/s and 600 ms" } else { "on loopback" };
    let parts = [("first load", SCALE * 100_000, "row", 1.0), ("backlog", scaled(100_000) as u64 * 4, "change", 15.0)];
    for ((what, count, unit, fewer), (ours, peer)) in parts.into_iter().zip(ours.into_iter().zip(peers)) {
        let [own_time, peers_time] = [ours, peer].map(|cost| format!("{:.2} s", cost.seconds));
        report(
            &format!("PostgreSQL, {what} {place}"),
            &own_time,
            &peers_time,
            peer.seconds / ours.seconds,
            "x",
            Target::AtLeast(1.0),
        );
        if is_shaped {
            let [own, peers] = [ours, peer].map(|cost| format!("{:.2} B a {unit}", cost.bytes as f64 / count as f64));
            report(
                &format!("PostgreSQL, bytes of the {what}"),
                &own,
                &peers,
                peer.bytes as f64 / ours.bytes as f64,
                "x",
                Target::AtLeast(fewer),
            );
        }
    }
}

pub(crate) fn on_loopback() {
    compare(false);
}

pub(crate) fn on_a_shaped_line() {
    compare(true);
}
