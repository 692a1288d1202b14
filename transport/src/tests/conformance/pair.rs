//! hq and ship, joined by one link of any kind.

use std::process::Command;

use redoferry_common::{Batch, Entry};
use redoferry_queue::OutStream;

use super::nats_server::NatsServer;
use crate::tests::entries::stock;
use crate::tests::site::{Site, free_address, hq_and_ship, wait_until};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Quic,
    Tcp,
    Command,
    Folder,
    Diode,
    Nats,
}

impl Kind {
    pub(crate) fn has_way_back(self) -> bool {
        self != Self::Diode
    }
}

pub(crate) struct Pair {
    pub(crate) hq: Site,
    pub(crate) ship: Site,
    /// The keys of the `[[link]]` block.
    pub(crate) link: String,
    kind: Kind,
    server: Option<NatsServer>,
    _shared: tempfile::TempDir,
}

impl Pair {
    pub(crate) fn new(kind: Kind) -> Self {
        let ((hq, mut ship), shared, address) = (hq_and_ship(), tempfile::tempdir().unwrap(), free_address());
        let folder = shared.path().display();
        ship.address = matches!(kind, Kind::Quic | Kind::Tcp).then_some(address);
        let link = match kind {
            Kind::Quic => "kind = 'quic'".to_owned(),
            Kind::Tcp => "kind = 'tcp'".to_owned(),
            Kind::Command => {
                assert!(Command::new("mkfifo").args(["hq", "ship"]).current_dir(&shared).status().unwrap().success());
                // Like a serial line, pipes that are opened both ways never end and keep what nobody has read.
                let script = r#"exec 3<&0; cat <&3 1<>"$1" 2>&- & exec cat 0<>"$0""#;
                let end =
                    |own, other| format!("{own} = ['sh', '-c', '{script}', '{folder}/{own}', '{folder}/{other}']");
                format!("kind = 'command'\nrtt = '10ms'\ncommand = {{ {}, {} }}", end("hq", "ship"), end("ship", "hq"))
            }
            Kind::Folder => format!("kind = 'folder'\npath = '{folder}'\nresend_after = '3s'"),
            Kind::Nats => format!("kind = 'nats'\nurl = 'nats://{address}'"),
            Kind::Diode => format!("kind = 'diode'\naddress = '{address}'\nrate = '20 Mbit/s'"),
        };
        let server = (kind == Kind::Nats).then(|| NatsServer::started(address));
        let pair = Self { hq, ship, link, kind, server, _shared: shared };
        pair.introduce(None);
        pair
    }

    pub(crate) fn started(kind: Kind) -> Self {
        let mut pair = Self::new(kind);
        pair.start();
        pair
    }

    pub(crate) fn server(&mut self) -> &mut NatsServer {
        self.server.as_mut().unwrap()
    }

    pub(crate) fn start(&mut self) {
        self.ship.start();
        self.hq.start();
    }

    /// The ship may be given a wrong key for hq.
    pub(crate) fn introduce(&self, key_of_hq: Option<&str>) {
        let link = format!("[[link]]\nbetween = ['hq', 'ship']\n{}\n", self.link);
        self.hq.write_nodes(&(self.ship.listed() + &link));
        self.ship.write_nodes(&(self.hq.listed_with(key_of_hq.unwrap_or(&self.hq.key)) + &link));
    }

    /// Waits until the inbox holds just what the outbox does, and the origin knows it if it can.
    #[track_caller]
    pub(crate) fn await_arrival(&self, stream: &OutStream) {
        wait_until(|| self.ship.inbox.receipt(&stock()).unwrap().stored == stream.head);
        let sent = entries(|entry| self.hq.outbox.batch_holding(stream.id, entry).unwrap());
        assert!(sent == entries(|entry| self.ship.inbox.batch_holding(&stock(), entry).unwrap()));
        if self.kind.has_way_back() {
            self.hq.wait_for_delivery(stream);
        }
    }
}

fn entries(batch_holding: impl Fn(u64) -> Option<Batch>) -> Vec<Entry> {
    let mut all = Vec::new();
    while let Some(batch) = batch_holding(all.len() as u64 + 1) {
        all.truncate(batch.after.entry as usize);
        all.extend(batch.decode().unwrap());
    }
    all
}
