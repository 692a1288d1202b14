//! Certificates for the tests of TLS, made with `openssl`.

use std::process::Command;

use super::Node;

/// Makes `ca`, `other` and `server` in the node's folder, each as `.pem` and `.key`. `ca` signs `server`, for loopback.
pub(crate) fn make_certificates(node: &Node) {
    let signed = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for (name, more) in [("ca", ""), ("other", ""), ("server", signed)] {
        let arguments =
            format!("req -x509 -newkey ed25519 -nodes -keyout {name}.key -out {name}.pem -subj /CN={name} {more}");
        let made =
            Command::new("openssl").args(arguments.split_whitespace()).current_dir(node.path("")).output().unwrap();
        assert!(made.status.success(), "{made:?}");
    }
}
