//! TLS toward backends.

use std::io;
use std::sync::{Arc, LazyLock};

use propylon_ir::{BackendTls, Certificate, tls};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::SingleCertAndKey;
use rustls::{CertificateError, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, TlsStream};

use super::ReadAhead;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// One whole TLS policy, with the client certificate.
pub(crate) struct Originator {
    /// Part of a pool's key, so that no connection outlives the policy that verified it.
    pub id: u64,
    pub identity: Option<Certificate>,
    name: ServerName<'static>,
    connector: TlsConnector,
}

impl Originator {
    pub fn new(spec: &BackendTls, identity: Option<&Certificate>) -> Result<Self, String> {
        let verifier = Verifier {
            roots: spec
                .authorities
                .as_ref()
                .map_or_else(|| Ok(SYSTEM_ROOTS.clone()), |own| own.load().map(Arc::new))?,
            dns_names: spec.dns_names.clone(),
            uris: spec.uris.clone(),
            unverified: spec.unverified,
            algorithms: tls::provider().signature_verification_algorithms,
        };
        let builder = tls::client().dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => {
                builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity.load()?)))
            }
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        let name = spec.hostname.clone().try_into().map_err(|_| "the hostname is invalid")?;
        Ok(Self {
            id: super::unique_id(),
            identity: identity.cloned(),
            name,
            connector: Arc::new(config).into(),
        })
    }

    pub async fn connect(&self, socket: TcpStream, alpn: Option<&[u8]>) -> io::Result<TlsStream<ReadAhead>> {
        let connector = self.connector.with_alpn(alpn.into_iter().map(Vec::from).collect());
        Ok(connector.connect(self.name.clone(), ReadAhead::new(socket)).await?.into())
    }
}

/// As the usual one, but a policy's subject alternative names take the place of the SNI.
#[derive(Debug)]
struct Verifier {
    roots: Arc<RootCertStore>,
    dns_names: Vec<String>,
    uris: Vec<String>,
    unverified: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn has_wanted_name(&self, leaf: &CertificateDer<'_>) -> bool {
        let Ok(leaf) = webpki::EndEntityCert::try_from(leaf) else { return false };
        let has_dns_name = |wanted: &String| match wanted.strip_prefix('*') {
            Some(suffix) => leaf.valid_dns_names().any(|name| name.to_ascii_lowercase().ends_with(suffix)),
            None => ServerName::try_from(wanted.as_str())
                .is_ok_and(|name| leaf.verify_is_valid_for_subject_name(&name).is_ok()),
        };
        self.dns_names.iter().any(has_dns_name)
            || leaf.valid_uri_names().any(|uri| self.uris.iter().any(|wanted| wanted == uri))
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.unverified {
            return Ok(ServerCertVerified::assertion());
        }
        let parsed = ParsedCertificate::try_from(leaf)?;
        verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            self.algorithms.all,
        )?;
        if self.dns_names.is_empty() && self.uris.is_empty() {
            verify_server_name(&parsed, name)?;
        } else if !self.has_wanted_name(leaf) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, leaf, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, leaf, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
