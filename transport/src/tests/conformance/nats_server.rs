//! A `nats-server` of a test's own, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::tests::site::wait_until;

pub(crate) struct NatsServer {
    pub(crate) address: SocketAddr,
    /// Lines for its configuration file, from the next start on.
    settings: &'static str,
    process: Option<Child>,
    folder: tempfile::TempDir,
}

impl NatsServer {
    pub(crate) fn started(address: SocketAddr) -> Self {
        let mut server = Self { address, settings: "", process: None, folder: tempfile::tempdir().unwrap() };
        server.start();
        server
    }

    pub(crate) fn start(&mut self) {
        let settings =
            format!("listen: \"{}\"\njetstream {{ store_dir: \"store\" }}\n{}\n", self.address, self.settings);
        std::fs::write(self.folder.path().join("conf"), settings).unwrap();
        let spawn = |program| {
            Command::new(program).args(["-c", "conf"]).current_dir(&self.folder).stderr(Stdio::null()).spawn()
        };
        let process = spawn("nats-server").or_else(|_| spawn("/usr/sbin/nats-server")).expect("install nats-server");
        let process = self.process.insert(process);
        wait_until(|| {
            assert!(process.try_wait().unwrap().is_none(), "nats-server ended");
            TcpStream::connect(self.address).is_ok()
        });
    }

    pub(crate) fn restart_with(&mut self, settings: &'static str) {
        self.kill();
        self.settings = settings;
        self.start();
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub(crate) fn lose_data(&self) {
        std::fs::remove_dir_all(self.folder.path().join("store")).unwrap();
    }

    /// The server's answer to a message.
    pub(crate) fn request(&self, subject: &str, body: &str) -> String {
        let mut socket = TcpStream::connect(self.address).unwrap();
        let hello = "CONNECT {\"verbose\":false,\"headers\":true,\"no_responders\":true}\r\nSUB answer 1";
        write!(socket, "{hello}\r\nPUB {subject} answer {}\r\n{body}\r\n", body.len()).unwrap();
        let lines = BufReader::new(socket).lines().map(Result::unwrap);
        lines.skip_while(|line| !line.contains("MSG answer")).nth(1).unwrap()
    }

    pub(crate) fn fragments_for_ship(&self) -> u64 {
        let info = self.request("$JS.API.STREAM.INFO.REDOFERRY", r#"{"subjects_filter":"redoferry.v1.ship.hq"}"#);
        let count = info.split_once("\"redoferry.v1.ship.hq\":").map_or("0", |(_, rest)| rest);
        count.chars().take_while(char::is_ascii_digit).collect::<String>().parse().unwrap()
    }
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        self.kill();
    }
}
