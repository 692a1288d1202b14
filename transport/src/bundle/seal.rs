//! The bytes of a bundle: a header in the clear, the content encrypted to each key of the recipient, and a signature.

use aws_lc_rs::signature::{ED25519, UnparsedPublicKey};
use redoferry_common::codec::{BATCH_WEIGHT_MAX, frame};
use redoferry_common::{Context, Error, Result};
use rustls::crypto::aws_lc_rs::hpke::DH_KEM_X25519_HKDF_SHA256_CHACHA20_POLY1305 as SUITE;
use rustls::crypto::hpke::{EncapsulatedSecret, Hpke, HpkePublicKey};
use serde::{Deserialize, Serialize};

use super::Content;
use crate::Setup;
use crate::keys::{PublicKey, SigningKey, no_key_listed};

/// The prefix also keeps a bundle's signature from being used as a TLS signature, which the same key makes.
pub const MAGIC: &[u8; 8] = b"RFBUNDLE";
pub const SIGNATURE_BYTES: usize = 64;
const ENCAPSULATION_BYTES: usize = 32;
const COPIES_MAX: usize = 3;
const CONTENT_BYTES_MAX: usize = BATCH_WEIGHT_MAX + (4 << 20);
pub const HEADER_BYTES_MAX: usize = 1024;
pub const BUNDLE_BYTES_MAX: usize = COPIES_MAX * CONTENT_BYTES_MAX + 2 * HEADER_BYTES_MAX;

/// A bundle's header. It cannot be trusted until the signature is checked.
#[derive(Serialize, Deserialize)]
pub struct Header {
    pub from: String,
    pub to: String,
    signer: [u8; 32],
    copies: u8,
}

impl Header {
    /// Returns the header and where it ends.
    pub fn read(bundle: &[u8]) -> Result<(Self, usize)> {
        let cut = || Error::failed("it is truncated or altered, or is not a bundle");
        let (length, rest) = bundle.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or_else(cut)?;
        let length = usize::from(u16::from_le_bytes(*length));
        let end = MAGIC.len() + 2 + length;
        let sealed = rest.get(..length).filter(|_| end <= HEADER_BYTES_MAX).ok_or_else(cut)?;
        Ok((frame::decode_record(sealed).map_err(|error| error.within("its header"))?, end))
    }
}

/// The keys that a bundle for `peer` is encrypted to. There is at least one.
pub fn keys_of(setup: &Setup, peer: &str) -> Result<Vec<PublicKey>> {
    let listed = setup.config.node_named(peer).into_iter().flat_map(|node| &node.keys);
    let keys = listed.filter_map(|text| PublicKey::parse(text).ok());
    let keys: Vec<_> = keys.filter(|key| setup.owner_of(key.signing) == Some(peer)).collect();
    match keys.len() {
        0 => Err(no_key_listed(peer)),
        1..=COPIES_MAX => Ok(keys),
        _ => Err(Error::failed(format!("{peer} has more than {COPIES_MAX} keys"))
            .fix("remove the keys that it no longer uses from nodes.toml")),
    }
}

pub fn seal(setup: &Setup, peer: &str, content: &Content) -> Result<Vec<u8>> {
    seal_bytes(setup, peer, &frame::encode_record(content))
}

pub fn seal_bytes(setup: &Setup, peer: &str, plain: &[u8]) -> Result<Vec<u8>> {
    let keys = keys_of(setup, peer)?;
    let (from, to) = (setup.config.node.clone(), peer.to_owned());
    let header = Header { from, to, signer: setup.key.public.signing.0, copies: keys.len() as u8 };
    let header = frame::encode_record(&header);
    let header = [MAGIC.as_slice(), &(header.len() as u16).to_le_bytes(), &header].concat();
    if header.len() > HEADER_BYTES_MAX || plain.len() > CONTENT_BYTES_MAX {
        return Err(Error::failed("a bundle would be past its size limit").fix("report this as a bug"));
    }
    let mut bundle = header.clone();
    for key in keys {
        // The header is bound to the ciphertext, so no other node can put its own name and signature on this content.
        let copy = SUITE.seal(&header, &[], plain, &HpkePublicKey(key.encryption.to_vec()));
        let (encapsulation, ciphertext) = copy.context(|| format!("cannot encrypt to a key of {peer}"))?;
        bundle.extend(encapsulation.0);
        bundle.extend(ciphertext);
    }
    let signature = setup.key.signer.sign(&bundle);
    bundle.extend_from_slice(signature.as_ref());
    Ok(bundle)
}

/// Returns the content only if `peer` wrote it for this node, by the keys that are listed now.
pub fn open(setup: &Setup, peer: &str, bundle: &[u8]) -> Result<Content> {
    let (Header { from, to, signer, copies }, header_end) = Header::read(bundle)?;
    let node = &setup.config.node;
    if (from.as_str(), &to) != (peer, node) {
        return Err(Error::failed(format!("it is from {from:.64} and meant for {to:.64}"))
            .fix(format!("this link joins {peer} to {node}; check the [[link]] blocks in nodes.toml")));
    }
    if setup.owner_of(SigningKey(signer)) != Some(peer) {
        return Err(Error::failed(format!("its key {} is not listed for {peer}", SigningKey(signer)))
            .fix(format!("if {peer} has a new key, add it to its `keys` in nodes.toml; if not, find the sender")));
    }
    let verifier = UnparsedPublicKey::new(&ED25519, signer);
    let parts = bundle.split_last_chunk::<SIGNATURE_BYTES>();
    let verified = parts.filter(|(signed, signature)| verifier.verify(signed, *signature).is_ok());
    let (header, body) = verified
        .and_then(|(signed, _)| signed.split_at_checked(header_end))
        .ok_or_else(|| Error::failed("it is truncated or altered: its signature does not match"))?;

    let own_keys: Vec<_> = setup.own_keys.iter().map(|key| key.decryption_key()).collect();
    let decrypt = |copy: &[u8]| {
        let (encapsulation, ciphertext) = copy.split_at_checked(ENCAPSULATION_BYTES)?;
        let encapsulation = EncapsulatedSecret(encapsulation.to_vec());
        own_keys.iter().find_map(|key| SUITE.open(&encapsulation, header, &[], ciphertext, key).ok())
    };
    let copy_bytes = (body.len() / usize::from(copies.max(1))).max(1);
    let plain = body.chunks(copy_bytes).take(COPIES_MAX).find_map(decrypt).ok_or_else(|| {
        Error::failed("it is not encrypted to this node's key")
            .fix(format!("in nodes.toml at {peer}, add \"{}\" to the `keys` of {node}", setup.key.public))
    })?;
    frame::decode_record(&plain)
}
