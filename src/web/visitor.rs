//! Who asks for the page. On loopback any user of the machine may ask, but only the node's own user may see row values.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Visitor {
    /// The visitor may read the state folder, or comes over a network that the operator has opened the page to.
    Trusted,
    Other,
}

impl Visitor {
    /// Linux lists the owner of each socket. Where that can't be read, nobody on loopback is trusted.
    pub(super) fn at(peer: SocketAddr, own: SocketAddr) -> Self {
        let own_user = || fs::metadata("/proc/self").ok().map(|process| process.uid());
        let is_trusted = !own.ip().to_canonical().is_loopback()
            || user_of(peer, own).is_some_and(|user| user == 0 || Some(user) == own_user());
        if is_trusted { Self::Trusted } else { Self::Other }
    }

    /// A message as this visitor may see it. Values appear in `row (…)`, or after a column's name and ` = `.
    pub(super) fn shown(self, message: &str) -> String {
        if self == Self::Trusted {
            return message.to_owned();
        }
        // A value may hold the text that ends a key. The key is cut out only where its end is beyond doubt.
        let rest = match message.split_once(", row (").map(|(place, rest)| (place, Vec::from_iter(rest.split("): ")))) {
            Some((place, parts)) if parts.len() == 2 => format!("{place}: {}", parts[1]),
            _ => message.to_owned(),
        };
        match rest.split_once(" = ") {
            Some((before, _)) => format!("{before} … (`redoferry status` shows the rest)"),
            None => rest,
        }
    }
}

/// The owner of the established connection from `peer`, unless several could be meant.
fn user_of(peer: SocketAddr, own: SocketAddr) -> Option<u32> {
    const ESTABLISHED: &str = "01";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|path| fs::read_to_string(path).unwrap_or_default());
    let [from, to] = [peer, own].map(|address| format!(":{:04X}", address.port()));
    let rows = tables.iter().flat_map(|table| table.lines()).map(|line| Vec::from_iter(line.split_whitespace()));
    let users = rows.filter_map(|fields| match fields[..] {
        [_, local, remote, ESTABLISHED, _, _, _, user, ..] if local.ends_with(&from) && remote.ends_with(&to) => {
            user.parse().ok()
        }
        _ => None,
    });
    <[u32; 1]>::try_from(Vec::from_iter(users)).ok().map(|[user]| user)
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    #[cfg(target_os = "linux")]
    fn the_nodes_own_user_is_trusted_and_an_unknown_one_is_not() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap();
        let client = TcpStream::connect(own).unwrap();
        assert_eq!(Visitor::at(client.local_addr().unwrap(), own), Visitor::Trusted);
        assert_eq!(Visitor::at(own, own), Visitor::Other);
    }

    #[test]
    fn another_user_sees_the_cause_and_no_value() {
        let held = "held: entry 3, table APP.T, row (NAME = secret, PAY = 9): ORA-00001: unique constraint violated";
        assert_eq!(Visitor::Other.shown(held), "held: entry 3, table APP.T: ORA-00001: unique constraint violated");
        for message in [
            "cannot read row (ID = secret) as of its commit",
            "held: entry 3, table APP.T, row (NAME = a): secret, PAY = 9): ORA-00001: unique constraint violated",
            "held: entry 3, table APP.T, row (ID = 9): the target can't hold NOTE = a): secret",
        ] {
            assert!(!Visitor::Other.shown(message).contains("secret"), "{message}");
        }
        assert_eq!(Visitor::Trusted.shown(held), held);
    }
}
