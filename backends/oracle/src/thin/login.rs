//! Logs in through the relay with the thin driver.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use oracledb::{Connection, ErrorKind};
use redoferry_common::config::OracleLogin;
use redoferry_common::{Error, Result};
use secrecy::{ExposeSecret, SecretString};

use super::driver::convert;
use super::relay::{CONNECT_TIMEOUT, Relay};
use crate::codes::RECONNECT_FIX;
use crate::deadline::{self, Abandonable};

thread_local! {
    static IS_GREETING: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn log_in(login: &OracleLogin, password: &SecretString, relay: &Relay) -> Result<Abandonable<Connection>> {
    let configure = |connect: &str| {
        let config = oracledb::Config::default().set_credentials(&login.user, password.expose_secret());
        config
            .set_connect_string(connect)
            .map_err(|error| Error::usage(error.to_string()).fix("write `connect` as host:port/service"))
    };
    let direct = configure(&login.connect)?;
    let descriptor = direct.get_connect_descriptor();
    let diverted = relay.divert(&descriptor).map_err(|cause| {
        Error::transient(format!("cannot listen on 127.0.0.1: {cause}"))
            .fix("let this process use the loopback interface")
    })?;
    let config = if diverted == descriptor { direct } else { configure(&diverted)? };
    let (config, relay) = (config.set_transport_connect_timeout(Some(CONNECT_TIMEOUT)), relay.clone());
    deadline::log_in(login.call_timeout, move || open(config, &relay))
}

/// Whether a panic on this thread would be caught, and become an error of the login.
pub fn expects_panic() -> bool {
    IS_GREETING.get()
}

/// Connects, and catches the driver's panic at a server greeting that the driver does not know.
fn open(config: oracledb::Config, relay: &Relay) -> Result<Connection> {
    IS_GREETING.set(true);
    let opened = catch_unwind(AssertUnwindSafe(|| oracledb::connect(config)));
    IS_GREETING.set(false);
    let opened = opened.map_err(|_| {
        Error::usage("the thin driver doesn't understand the server's greeting").fix(
            "check that `connect` leads to an Oracle listener; if the server requires native network encryption, \
             set `driver = \"oci\"` and install Oracle Instant Client",
        )
    });
    opened?.map_err(|error| match error.kind() {
        ErrorKind::DeadConnection | ErrorKind::StreamOperation => relay.take_fault().unwrap_or_else(|| convert(error)),
        _ => convert_at_login(error),
    })
}

/// Converts a login error. The driver calls every timeout a call timeout, and would name the relay as the listener.
fn convert_at_login(error: oracledb::Error) -> Error {
    let message = match error.kind() {
        ErrorKind::CallTimeoutExceeded => "the host doesn't answer".to_owned(),
        ErrorKind::InvalidServiceName(_, name, ..) => {
            format!("the listener doesn't know the service {name} (ORA-12514)")
        }
        ErrorKind::InvalidSid(_, name, ..) => format!("the listener doesn't know the SID {name} (ORA-12505)"),
        ErrorKind::ListenerRefusedConnection(.., code) => {
            format!("the listener refused the connection (ORA-{code:05})")
        }
        _ => return convert(error),
    };
    Error::transient(message).fix(RECONNECT_FIX)
}

#[cfg(test)]
mod tests {
    use std::io::{Write, copy, sink};
    use std::net::TcpListener;

    use redoferry_common::Class;

    use super::*;

    #[test]
    fn a_server_that_requires_native_encryption_is_an_error_with_a_way_out() {
        let _alone = crate::deadline::tests::LOGGING_IN.lock();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let login = OracleLogin::with_password_env(&format!("{}/none", listener.local_addr().unwrap()), "FERRY", "");
        std::thread::spawn(move || {
            // An ACCEPT packet of protocol 318, with the flag that demands the negotiation.
            let mut accept = [0; 48];
            (accept[1], accept[4], accept[8], accept[9], accept[22]) = (48, 2, 1, 62, 0x10);
            let (mut client, _) = listener.accept().unwrap();
            client.write_all(&accept).and_then(|()| copy(&mut client, &mut sink()))
        });
        let error = log_in(&login, &"unused".into(), &Relay::default()).err().unwrap();
        assert!(error.next_step().unwrap().contains("native network encryption"), "{error}");
    }

    #[test]
    fn a_host_that_never_answers_is_not_blamed_on_the_call_timeout() {
        let error = convert_at_login(std::io::Error::from(std::io::ErrorKind::TimedOut).into());
        assert_eq!((error.class(), error.next_step()), (Class::Transient, Some(RECONNECT_FIX)));
    }
}
