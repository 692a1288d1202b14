//! Two nodes with a PostgreSQL server each.

use redoferry_postgres::{Cluster, Session};

use super::*;

pub(crate) const EVERY_TABLE: &str = "create_tables = true\n[[table]]\nname = 'public.*'";

pub(crate) struct Server {
    pub cluster: Cluster,
}

impl Server {
    /// It has the user `ferry`, who has no privilege yet.
    pub(crate) fn start(settings: &str) -> Self {
        let server = Self { cluster: Cluster::start(&format!("wal_level = logical\n{settings}")).unwrap() };
        server.run(&format!("CREATE USER ferry PASSWORD '{}'", server.cluster.password));
        server
    }

    pub(crate) fn session(&self) -> Session {
        self.cluster.session().unwrap()
    }

    #[track_caller]
    pub(crate) fn run(&self, statements: &str) {
        self.session().run(statements).unwrap_or_else(|error| panic!("{statements:.300}: {error}"));
    }

    #[track_caller]
    pub(crate) fn value(&self, query: &str) -> String {
        self.session().value(query).unwrap()
    }

    /// The table's rows as the server prints them, or their count and a hash if that would be long.
    pub(crate) fn content(&self, table: &str) -> Result<String, String> {
        let query = format!(
            "SELECT CASE WHEN count(*) < 50 THEN string_agg(line, ' ' ORDER BY line)
                 ELSE count(*) || ' rows, ' || sum(hashtextextended(line, 0)) END
             FROM (SELECT it::text AS line FROM {table} it) lines"
        );
        self.cluster.session().and_then(|mut it| it.value(&query)).map_err(|error| error.to_string())
    }

    /// Runs the script that the node's `check --sql` prints.
    pub(crate) fn prepare_for(&self, node: &Node) {
        self.run(&node.run(&["check", "--sql"]).succeeds());
    }

    pub(crate) fn pgbench(&self, arguments: &[&str]) {
        let output = self.cluster.client("pgbench").args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

/// The nodes come first, so that they end before their servers do.
pub(crate) struct Servers {
    pub pair: Pair,
    pub source: Server,
    pub target: Server,
}

impl Servers {
    /// `policy` lies between the policy's name and its route.
    pub(crate) fn new(settings: &str, policy: &str) -> Self {
        let [source, target] = [(); 2].map(|()| Server::start(settings));
        let [hq, ship] = [&source, &target].map(|it| format!("[database]\n{}", it.cluster.settings("ferry")));
        let servers = Self { pair: Pair::new(&hq, &ship), source, target };
        servers.set_policy(policy);
        servers
    }

    pub(crate) fn set_policy(&self, body: &str) {
        let cycle = if body.contains("cycle") { "" } else { "cycle = '100ms'" };
        self.pair.set_policy(&format!("name = 'p'\n{cycle}\n{body}\n[[route]]\nfrom = 'hq'\nto = 'ship'\n"));
    }

    /// Sets both servers up as the guide says, and starts the nodes.
    pub(crate) fn start(&mut self) {
        self.source.prepare_for(&self.pair.hq);
        self.target.prepare_for(&self.pair.ship);
        self.pair.ship.start(OPERATOR);
        self.pair.hq.start(OPERATOR);
        self.pair.hq.await_capture_position();
    }

    #[track_caller]
    pub(crate) fn wait(&self) {
        self.pair.hq.run(&["wait"]).says(&["applied through SCN"]);
    }

    #[track_caller]
    pub(crate) fn assert_equal_after_wait(&self, tables: &[&str]) {
        self.wait();
        for table in tables {
            assert_eq!(self.target.content(table), Ok(self.source.content(table).unwrap()), "{table}");
        }
    }

    /// The messages of the sync log's rows of one event.
    pub(crate) fn sync_log(&self, event: &str) -> String {
        self.target
            .value(&format!("SELECT string_agg(message, '; ') FROM redoferry.redoferry_log WHERE event = '{event}'"))
    }
}
