//! A node's key: an Ed25519 half that signs and an X25519 half that bundles are encrypted to.

use std::fmt::{self, Display};
use std::fs::OpenOptions;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use aws_lc_rs::{agreement, digest, hmac, rand};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use redoferry_common::config::read_text;
use redoferry_common::{Class, Context, Error, Result};
use rustls::crypto::hpke::HpkePrivateKey;
use zeroize::Zeroizing;

const PUBLIC_PREFIX: &str = "rf1-";
const SECRET_PREFIX: &str = "redoferry-secret-1-";
const CHECKSUM_BYTES: usize = 5;

/// The signing half and the encryption half. Memory is wiped on drop, because the same code handles private keys.
type Halves = Zeroizing<[[u8; 32]; 2]>;

/// Writes a new private key that only its owner can read, and returns the public key for `nodes.toml`.
pub fn generate_key(path: &Path) -> Result<String> {
    let mut secret = Halves::default();
    rand::fill(secret.as_flattened_mut()).context(|| "cannot get random bytes from the system")?;
    let public = NodeKey::from_secret(secret.clone())?.public;
    let unwritable = |cause: std::io::Error| match cause.kind() {
        ErrorKind::AlreadyExists => Error::usage(format!("{} already exists", path.display()))
            .fix("peers know this node by that key; if you need a new key, move the file away first"),
        _ => Error::failed(format!("cannot write {}: {cause}", path.display()))
            .fix("check that its folder exists, is writable and has room"),
    };
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).map_err(unwritable)?;
    if let Err(cause) = writeln!(file, "{}", *to_text(SECRET_PREFIX, &secret)).and_then(|()| file.sync_all()) {
        // Half a key would make the next attempt refuse to overwrite it.
        let _ = std::fs::remove_file(path);
        return Err(unwritable(cause));
    }
    Ok(public.to_string())
}

/// The public key, as it goes in `nodes.toml`, of the private key in this file.
pub fn public_key(path: &Path) -> Result<String> {
    Ok(NodeKey::read(path)?.public.to_string())
}

/// Returns the path of the key that replaces the one in `key_file` during a rotation.
pub fn next_key_file(key_file: &Path) -> PathBuf {
    let mut name = key_file.as_os_str().to_owned();
    name.push(".new");
    name.into()
}

pub(crate) fn no_key_listed(peer: &str) -> Error {
    Error::failed(format!("no key of {peer} is listed"))
        .fix(format!("add the public key that `redoferry init` printed at {peer} to its `keys` in nodes.toml"))
}

/// The half of a public key that a peer presents in a handshake.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SigningKey(pub(crate) [u8; 32]);

/// Shows the start of the whole public key, which is enough to find the key in `nodes.toml`.
impl Display for SigningKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{PUBLIC_PREFIX}{}...", URL_SAFE_NO_PAD.encode(&self.0[..12]))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey {
    pub signing: SigningKey,
    pub(crate) encryption: [u8; 32],
}

impl PublicKey {
    /// The error never repeats the text, which may be a secret pasted by mistake.
    pub fn parse(text: &str) -> Result<Self> {
        if text.starts_with(SECRET_PREFIX) {
            return Err(Error::usage("it is a private key")
                .fix("remove it, give that node a new key, and list the public key that `redoferry init` prints"));
        }
        let [signing, encryption] = *from_text(PUBLIC_PREFIX, text)
            .map_err(|error| error.fix("copy the whole key again, as `redoferry init` printed it on that node"))?;
        Ok(Self { signing: SigningKey(signing), encryption })
    }
}

impl Display for PublicKey {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&to_text(PUBLIC_PREFIX, &[self.signing.0, self.encryption]))
    }
}

/// This node's private key. It has no `Debug`, so that it can't reach a log.
pub struct NodeKey {
    pub(crate) public: PublicKey,
    pub signer: Ed25519KeyPair,
    secret: Halves,
}

impl NodeKey {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let fix = "restore the key file, correct `key_file` in redoferry.toml, or make a key with `redoferry init`";
        let text = read_text(path).map(Zeroizing::new).map_err(|error| Error::usage(error.message()).fix(fix))?;
        let key = from_text(SECRET_PREFIX, text.trim()).and_then(Self::from_secret);
        key.map_err(|error| error.within(format!("{} is not a private key", path.display())).fix(fix))
    }

    fn from_secret(secret: Halves) -> Result<Self> {
        let task = || "cannot use the key";
        let signer = Ed25519KeyPair::from_seed_unchecked(&secret[0]).context(task)?;
        let decrypter = agreement::PrivateKey::from_private_key(&agreement::X25519, &secret[1]).context(task)?;
        let public = PublicKey {
            signing: SigningKey(signer.public_key().as_ref().try_into().context(task)?),
            encryption: decrypter.compute_public_key().context(task)?.as_ref().try_into().context(task)?,
        };
        Ok(Self { public, signer, secret })
    }

    pub(crate) fn decryption_key(&self) -> HpkePrivateKey {
        self.secret[1].to_vec().into()
    }

    /// Derives a key for one `purpose` that is the same after a restart.
    ///
    /// This is HKDF-Extract with the private key as the salt. The `hkdf` module of aws-lc-rs hands out only expanded
    /// keys, which would differ from the key that earlier releases use.
    pub(crate) fn derive(&self, purpose: &str) -> hmac::Key {
        let root = hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_flattened());
        hmac::Key::new(hmac::HMAC_SHA256, hmac::sign(&root, purpose.as_bytes()).as_ref())
    }
}

fn to_text(prefix: &str, halves: &[[u8; 32]; 2]) -> Zeroizing<String> {
    let checked = Zeroizing::new([prefix.as_bytes(), halves.as_flattened()].concat());
    let checksum = digest::digest(&digest::SHA256, &checked);
    let bytes = Zeroizing::new([halves.as_flattened(), &checksum.as_ref()[..CHECKSUM_BYTES]].concat());
    Zeroizing::new([prefix, &Zeroizing::new(URL_SAFE_NO_PAD.encode(&bytes))].concat())
}

fn from_text(prefix: &str, text: &str) -> Result<Halves> {
    let version = text.strip_prefix(prefix.trim_end_matches("1-")).and_then(|rest| rest.split_once('-'));
    if let Some(Ok(newer @ 2..)) = version.map(|(digits, _)| digits.parse::<u16>()) {
        return Err(Error::newer(format!("key version {newer}")).with_class(Class::Usage));
    }
    let encoded = text.strip_prefix(prefix).ok_or_else(|| Error::usage(format!("it does not start with {prefix}")))?;
    match Zeroizing::new(URL_SAFE_NO_PAD.decode(encoded).unwrap_or_default()).as_chunks() {
        (&[first, second], _) if *to_text(prefix, &[first, second]) == text => Ok([first, second].into()),
        _ => Err(Error::usage("it is mistyped or cut short: its checksum doesn't match")),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_key_file_is_private_and_never_overwritten() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("node.key");
        let public = generate_key(&path).unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(generate_key(&path).unwrap_err().message().contains("already exists"));
        assert_eq!(public_key(&path).unwrap(), public);
    }

    #[test]
    fn any_typo_in_a_public_key_is_caught() {
        let public = NodeKey::from_secret([[1; 32], [2; 32]].into()).unwrap().public;
        let text = public.to_string();
        assert_eq!(PublicKey::parse(&text).unwrap(), public);
        assert!(text.starts_with(public.signing.to_string().trim_end_matches('.')));
        for at in 0..text.len() {
            let other = if &text[at..=at] == "A" { "B" } else { "A" };
            assert!(PublicKey::parse(&format!("{}{other}{}", &text[..at], &text[at + 1..])).is_err());
            assert!(PublicKey::parse(&text[..at]).is_err());
        }
    }

    #[test]
    fn a_secret_pasted_as_a_public_key_is_not_repeated() {
        let secret = to_text(SECRET_PREFIX, &[[1; 32], [2; 32]]);
        let shown = PublicKey::parse(&secret).unwrap_err().to_string();
        assert!(shown.contains("private key") && !shown.contains(&secret[SECRET_PREFIX.len()..]));
    }
}
