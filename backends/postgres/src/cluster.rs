//! A throw-away server on loopback, for the demo, the tests and the benchmark.

use std::fs;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use redoferry_common::config::PostgresLogin;
use redoferry_common::{Context, Error, Result, random_id};
use tempfile::TempDir;

use crate::login::connect;
use crate::session::Session;

/// The server refuses to run as root.
const NOBODY: u32 = 65_534;
/// Where Debian keeps each release's programs, which are not all on the PATH.
const DEBIAN_RELEASES: &str = "/usr/lib/postgresql";

/// It is stopped and removed when this is dropped. Its superuser is `postgres`, with a random password.
pub struct Cluster {
    programs: PathBuf,
    pub port: u16,
    pub password: String,
    is_root: bool,
    folder: TempDir,
}

fn find_programs() -> Result<PathBuf> {
    let on_path = Vec::from_iter(std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()));
    let mut releases =
        Vec::from_iter(fs::read_dir(DEBIAN_RELEASES).into_iter().flatten().flatten().map(|it| it.path()));
    releases.sort();
    let has_all = |folder: &PathBuf| ["initdb", "pg_ctl", "pgbench"].iter().all(|name| folder.join(name).exists());
    on_path.into_iter().chain(releases.iter().rev().map(|it| it.join("bin"))).find(has_all).ok_or_else(|| {
        Error::usage("PostgreSQL's programs initdb, pg_ctl and pgbench were not found").fix(
            "install PostgreSQL 14 or later, as with `apt-get install postgresql`, or put its programs on the PATH",
        )
    })
}

impl Cluster {
    /// `settings` are further lines for postgresql.conf.
    pub fn start(settings: &str) -> Result<Self> {
        let task = || "cannot make a folder for PostgreSQL";
        let (programs, folder) = (find_programs()?, tempfile::tempdir().context(task)?);
        let is_root = folder.path().metadata().context(task)?.uid() == 0;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|it| it.local_addr()).context(task)?.port();
        let password = format!("{:016x}{:016x}", random_id()?, random_id()?);
        let cluster = Self { programs, port, password, is_root, folder };
        cluster.give_to_server(cluster.folder.path())?;
        cluster.write_private("password", &cluster.password)?;
        let mut initdb = cluster.as_server("initdb");
        initdb.args(["--no-sync", "--username=postgres", "--encoding=UTF8", "--no-locale", "--auth=scram-sha-256"]);
        finish(initdb.arg("--pwfile").arg(cluster.path("password")))?;
        let own = format!("listen_addresses = '127.0.0.1'\nport = {port}\nunix_socket_directories = ''");
        cluster.write_private("data/postgresql.auto.conf", &format!("{own}\n{settings}\n"))?;
        cluster.restart().map(|()| cluster)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn give_to_server(&self, path: &Path) -> Result<()> {
        let owner = self.is_root.then_some(NOBODY);
        chown(path, owner, owner).context(|| format!("cannot give {} to the server", path.display()))
    }

    /// Writes a file that only the server can read, such as its key.
    pub fn write_private(&self, name: &str, text: &str) -> Result<()> {
        let write = || {
            let file = tempfile::NamedTempFile::new_in(self.folder.path())?;
            fs::write(&file, text).and_then(|()| Ok(file.persist(self.path(name))?))
        };
        write().context(|| format!("cannot write {name}")).and_then(|_| self.give_to_server(&self.path(name)))
    }

    fn as_server(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env("PGDATA", self.path("data")).current_dir(self.folder.path());
        if self.is_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// One of the server's own clients, such as `pgbench`, set to log in as the superuser.
    pub fn client(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        let port = self.port.to_string();
        let settings = [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "postgres"), ("PGDATABASE", "postgres")];
        command.envs(settings).env("PGPASSWORD", &self.password);
        command
    }

    /// Stops the server as a crash would.
    pub fn stop_at_once(&self) -> Result<()> {
        finish(self.as_server("pg_ctl").args(["stop", "--mode=immediate"]))
    }

    /// Starts the server, and returns once it takes logins.
    pub fn restart(&self) -> Result<()> {
        finish(self.as_server("pg_ctl").args(["start", "--timeout=300", "--log=log"]))
            .map_err(|error| error.within(fs::read_to_string(self.path("log")).unwrap_or_default()))
    }

    pub fn url(&self, user: &str) -> String {
        format!("postgres://{user}@127.0.0.1:{}/postgres", self.port)
    }

    /// The keys under `[database]`, for a user who has the superuser's password.
    pub fn settings(&self, user: &str) -> String {
        format!("postgres = '{}'\npassword_file = '{}'\n", self.url(user), self.path("password").display())
    }

    pub fn login(&self) -> Result<PostgresLogin> {
        PostgresLogin::with_password_file(&self.url("postgres"), self.path("password"))
    }

    /// A session of the superuser.
    pub fn session(&self) -> Result<Session> {
        connect(&self.login()?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _it_may_be_stopped_already = self.stop_at_once();
    }
}

fn finish(command: &mut Command) -> Result<()> {
    let name = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().context(|| format!("cannot run {name}"))?;
    if !output.status.success() {
        return Err(Error::failed(format!("{name} failed: {}", String::from_utf8_lossy(&output.stderr).trim()))
            .fix("set TMPDIR to a folder that has free space, and that every user can enter"));
    }
    Ok(())
}
