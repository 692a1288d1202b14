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

/// The driver takes any verifier for one of 12c, and so sends a wrong proof of the right password.
const OLD_VERIFIER_FIX: &str = "If the password is right, and DBA_USERS.PASSWORD_VERSIONS lacks 12C, set the password \
                                again with ALTER USER, or set `driver = \"oci\"`";

thread_local! {
    static IS_GREETING: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn log_in(login: &OracleLogin, password: &SecretString, relay: &Relay) -> Result<Abandonable<Connection>> {
    let wallet_password = login.wallet_password()?.unwrap_or_default();
    let configure = |connect: &str| {
        let config = address(login, connect)?.set_credentials(&login.user, password.expose_secret());
        Ok::<_, Error>(config.set_wallet_password(wallet_password.expose_secret()))
    };
    let direct = configure(&login.connect)?;
    let descriptor = direct.get_connect_descriptor();
    if login.wallet.is_some() && descriptor.to_ascii_uppercase().contains("(PROTOCOL=TCP)") {
        return Err(Error::usage("`wallet` is set, but `connect` leads to an address without TLS")
            .fix("write `connect` as tcps://host:port/service"));
    }
    let diverted = relay.divert(&descriptor).map_err(|cause| {
        Error::transient(format!("cannot listen on 127.0.0.1: {cause}"))
            .fix("let this process use the loopback interface")
    })?;
    let config = if diverted == descriptor { direct } else { configure(&diverted)? };
    let (config, relay) = (config.set_transport_connect_timeout(Some(CONNECT_TIMEOUT)), relay.clone());
    deadline::log_in(login.call_timeout, move || open(config, &relay))
}

/// Reads an address, a descriptor or an alias. An alias is looked up in the wallet's folder, or else in `TNS_ADMIN`.
pub(crate) fn address(login: &OracleLogin, connect: &str) -> Result<oracledb::Config> {
    let mut config = oracledb::Config::default();
    if let Some(wallet) = &login.wallet {
        config = config.set_wallet_location(wallet.to_string_lossy());
        if wallet.join("tnsnames.ora").exists() {
            config = config.set_config_dir(&wallet.to_string_lossy());
        }
    }
    config.set_connect_string(connect).map_err(|error| {
        Error::usage(error.to_string())
            .fix("write `connect` as host:port/service; for an alias, set TNS_ADMIN to the folder of tnsnames.ora")
    })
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
        ErrorKind::DeadConnection | ErrorKind::StreamOperation => {
            relay.take_fault().unwrap_or_else(|| convert_at_login(error))
        }
        _ => convert_at_login(error),
    })
}

/// Converts a login error. The driver calls every timeout a call timeout, and would name the relay as the listener.
fn convert_at_login(error: oracledb::Error) -> Error {
    let message = match error.kind() {
        ErrorKind::WalletUnreadable(_)
        | ErrorKind::WalletPrivateKeyInvalid(_)
        | ErrorKind::WalletPasswordMissingOrInvalid(..) => {
            let fix = "`wallet` must be a folder with ewallet.pem, and `wallet_password_file` must have its password";
            return Error::usage(error.to_string()).fix(fix);
        }
        _ if error.to_string().contains("certificate") => {
            return Error::transient(format!("TLS failed: {error}")).fix(
                "put the server's CA, and no key, into ewallet.pem in the `wallet` folder, and connect by a name that the \
                 server's certificate lists; a private CA together with a client key needs `driver = \"oci\"`",
            );
        }
        ErrorKind::DbError(refusal) if refusal.code() == 1017 => {
            let error = convert(error);
            let fix = format!("{}. {OLD_VERIFIER_FIX}", error.next_step().unwrap_or_default());
            return error.replace_fix(fix);
        }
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
