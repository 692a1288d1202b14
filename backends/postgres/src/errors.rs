//! The server's errors, each with its kind and next step.

use redoferry_common::{Error, ErrorKind};

pub(crate) fn malformed() -> Error {
    Error::transient("the server's answer is not in PostgreSQL's protocol").fix("check the port in the `postgres` URL")
}

/// Reads an ErrorResponse. Its detail is left out, because that quotes whole rows.
pub(crate) fn from_server(body: &[u8]) -> Error {
    let field = |tag| {
        let found = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
        String::from_utf8_lossy(found.unwrap_or_default())
    };
    let code = field(b'C');
    let (kind, fix) = judge(&code);
    Error::new(kind, format!("SQLSTATE {code}: {}", field(b'M'))).with_sqlstate(&code).fix(fix)
}

fn judge(code: &str) -> (ErrorKind, &'static str) {
    use ErrorKind::*;
    match (code, code.get(..2).unwrap_or_default()) {
        ("23505" | "23P01", _) => (
            DuplicateKey,
            "remove or correct the row at the target that has this key, or drop the constraint if the source has none; \
             the stream goes on by itself",
        ),
        ("23503" | "23001", _) => (
            MissingParent,
            "add the parent row or remove the child rows at the target, or drop the constraint if the source has none; \
             the stream goes on by itself",
        ),
        (_, "22" | "23") => {
            (BadValue, "make the column or constraint at the target like the source's; the stream goes on by itself")
        }
        (_, "28") => (LoginRefused, "correct the user or its password, or let it in with a line in pg_hba.conf"),
        ("3D000", _) => (LoginRefused, "correct the database's name in the `postgres` URL"),
        ("42501", _) => (Other, "run the script that `redoferry check --sql` prints"),
        ("53100" | "53200", _) => (Busy, "free some disk space or memory at the server; it is tried again by itself"),
        ("55P03" | "55006" | "57014", _) | (_, "40") => {
            (Busy, "it is tried again by itself; pg_locks shows who is in the way")
        }
        ("25006", _) => (Unavailable, "name the primary server in the `postgres` URL, and not a standby"),
        ("53300", _) | (_, "08" | "57") => (Unavailable, "it is tried again by itself"),
        _ => (Other, "remove the cause at the server; it is tried again by itself"),
    }
}
