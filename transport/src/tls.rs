//! Mutual TLS 1.3 with the raw public keys of `nodes.toml` (RFC 7250): no authority, no names and no clock.

use std::fmt;
use std::sync::{Arc, OnceLock};

use redoferry_common::{Context, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::{CryptoProvider, aws_lc_rs as provider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage};
use rustls::sign::CertifiedKey;
use rustls::{CertificateError, DigitallySignedStruct as Signature, DistinguishedName, SignatureScheme};

use crate::Setup;
use crate::keys::SigningKey;

const PROTOCOL_NAME: &[u8] = b"redoferry";
/// What precedes an Ed25519 key in a SubjectPublicKeyInfo (RFC 8410).
const KEY_INFO_PREFIX: [u8; 12] = [0x30, 0x2a, 0x30, 0x05, 0x06, 0x03, 0x2b, 0x65, 0x70, 0x03, 0x21, 0x00];

/// Checks the peer's key in one handshake, and remembers the key.
pub struct PeerVerifier {
    setup: Arc<Setup>,
    /// The node that was dialled. A listener has `None`, and accepts any other listed node.
    expected: Option<String>,
    provider: Arc<CryptoProvider>,
    shown: OnceLock<SigningKey>,
}

impl PeerVerifier {
    pub fn new(setup: Arc<Setup>, expected: Option<&str>) -> Arc<Self> {
        // The default post-quantum exchange would add more than 2 KB to each handshake.
        let provider = CryptoProvider { kx_groups: vec![provider::kx_group::X25519], ..provider::default_provider() };
        let expected = expected.map(str::to_owned);
        Arc::new(Self { setup, expected, provider: provider.into(), shown: OnceLock::new() })
    }

    /// Returns the peer's name and key. They are authenticated only once the handshake has succeeded.
    pub(crate) fn accepted_peer(&self) -> Option<(&str, SigningKey)> {
        let key = *self.shown.get()?;
        let owner = self.setup.owner_of(key)?;
        let is_expected =
            owner != self.setup.config.node && self.expected.as_ref().is_none_or(|expected| expected == owner);
        is_expected.then_some((owner, key))
    }

    pub(crate) fn refused_key(&self) -> Option<SigningKey> {
        self.shown.get().copied().filter(|_| self.accepted_peer().is_none())
    }

    pub fn client_config(self: &Arc<Self>) -> Result<rustls::ClientConfig> {
        let mut config = rustls::ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .context(|| "cannot set up TLS")?
            .dangerous()
            .with_custom_certificate_verifier(self.clone())
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(self.own_key()?)));
        config.alpn_protocols = vec![PROTOCOL_NAME.to_vec()];
        config.enable_sni = false;
        // A resumed session would skip the check of a key that has since been revoked.
        config.resumption = Resumption::disabled();
        Ok(config)
    }

    pub(crate) fn server_config(self: &Arc<Self>) -> Result<rustls::ServerConfig> {
        let mut config = rustls::ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .context(|| "cannot set up TLS")?
            .with_client_cert_verifier(self.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(self.own_key()?)));
        config.alpn_protocols = vec![PROTOCOL_NAME.to_vec()];
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(config)
    }

    fn own_key(&self) -> Result<Arc<CertifiedKey>> {
        let (key, task) = (&self.setup.key, || "cannot use this node's key for TLS");
        let document = key.signer.to_pkcs8v1().context(task)?;
        let signer = provider::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(document.as_ref())).context(task)?;
        let key_info = [&KEY_INFO_PREFIX[..], &key.public.signing.0].concat();
        Ok(Arc::new(CertifiedKey::new(vec![key_info.into()], signer)))
    }

    fn check_key(&self, key_info: &[u8]) -> Result<(), rustls::Error> {
        let key = key_info.strip_prefix(&KEY_INFO_PREFIX).and_then(|key| key.try_into().ok());
        let key = SigningKey(key.ok_or(CertificateError::BadEncoding)?);
        // The peer receives a refusal as the alert `access_denied`.
        let is_admitted = self.shown.set(key).is_ok() && self.accepted_peer().is_some();
        is_admitted.then_some(()).ok_or(CertificateError::ApplicationVerificationFailure.into())
    }
}

type SignatureCheck = Result<HandshakeSignatureValid, rustls::Error>;

impl fmt::Debug for PeerVerifier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PeerVerifier").field("expected", &self.expected).finish_non_exhaustive()
    }
}

/// The methods that the verifiers for both directions have in common.
macro_rules! shared_verifier_methods {
    () => {
        fn verify_tls12_signature(&self, _: &[u8], _: &CertificateDer, _: &Signature) -> SignatureCheck {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(&self, bytes: &[u8], key: &CertificateDer, signed: &Signature) -> SignatureCheck {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(bytes, &SubjectPublicKeyInfoDer::from(&**key), signed, algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for PeerVerifier {
    fn verify_server_cert(
        &self,
        key_info: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        self.check_key(key_info).map(|()| ServerCertVerified::assertion())
    }

    shared_verifier_methods!();
}

impl ClientCertVerifier for PeerVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key_info: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        self.check_key(key_info).map(|()| ClientCertVerified::assertion())
    }

    shared_verifier_methods!();
}
