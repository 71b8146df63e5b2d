//! TLS toward clients.

use std::io;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};

use propylon_ir::{self as ir, Protocol, TlsVersion};
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::pki_types::CertificateDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, ProducesTickets};
use rustls::{ConfigBuilder, ServerConfig, SupportedCipherSuite, WantsVerifier};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;
use tokio_rustls::server::StartHandshake;

use super::certificate_request::CertificateRequest;
use super::client_verifier::ClientVerifier;
use super::hello::{self, ReceivedHello};
use super::id::unique_id;
use super::peer::TlsPeer;
use super::resolver::{CertificateResolver, IngressCertificates};
use crate::error::BuildError;
use crate::net::ReadAhead;

const HTTPS_ALPN: [&str; 3] = ["h2", "http/1.1", "http/1.0"];

static TICKETER: LazyLock<Option<Arc<dyn ProducesTickets>>> =
    LazyLock::new(|| Ticketer::new().ok());

/// One listener's TLS.
pub(crate) struct TlsServer {
    id: u64,
    settings: Settings,
    /// It is for the hosts on which no policy needs a client certificate.
    config: Arc<ServerConfig>,
    /// This is set if the listener itself asks clients for a certificate.
    verifier: Option<Arc<ClientVerifier>>,
}

/// What all handshakes of a listener have in common.
struct Settings {
    versions_and_ciphers: ConfigBuilder<ServerConfig, WantsVerifier>,
    resolver: Arc<CertificateResolver>,
    alpn: Vec<Vec<u8>>,
}

impl Settings {
    fn config(&self, verifier: Option<Arc<dyn ClientCertVerifier>>) -> Arc<ServerConfig> {
        // A resumed session skips the client's certificate, so none is resumed if we ask for one.
        let ticketer = TICKETER.as_ref().filter(|_| verifier.is_none());
        let builder = self.versions_and_ciphers.clone();
        let builder = match verifier {
            Some(verifier) => builder.with_client_cert_verifier(verifier),
            None => builder.with_no_client_auth(),
        };
        let mut config = builder.with_cert_resolver(self.resolver.clone());
        config.alpn_protocols.clone_from(&self.alpn);
        // Tickets take no memory for each listener.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        if let Some(ticketer) = ticketer {
            config.ticketer = ticketer.clone();
        }
        Arc::new(config)
    }
}

impl TlsServer {
    pub fn new(spec: &ir::Listener, ingress: &IngressCertificates) -> Result<Self, BuildError> {
        let policy = spec.frontend.clone().unwrap_or_default();
        let versions_and_ciphers = ir::tls::server_for(&policy)?;
        let mut suites = versions_and_ciphers.crypto_provider().cipher_suites.clone();
        suites.retain(|suite| is_of_allowed_version(*suite, &policy));
        let mut alpn = policy.alpn.unwrap_or_default();
        if alpn.is_empty() && spec.protocol == Protocol::Https {
            alpn = HTTPS_ALPN.map(String::from).into();
        }
        let settings = Settings {
            versions_and_ciphers,
            resolver: Arc::new(CertificateResolver::new(spec, ingress, suites)?),
            alpn: alpn.into_iter().map(String::into_bytes).collect(),
        };
        let verifier = match &spec.client_validation {
            Some(spec) => Some(Arc::new(ClientVerifier::new(
                &spec.authorities,
                spec.optional,
            )?)),
            None => None,
        };
        Ok(Self {
            id: unique_id(),
            config: settings.config(verifier.clone().map(|verifier| verifier as _)),
            settings,
            verifier,
        })
    }

    pub fn has_certificate_for(&self, host: &str) -> bool {
        self.settings.resolver.has_any_for(host)
    }

    /// The client is asked for a certificate if the host has any `policy_verifiers`.
    pub async fn accept(
        &self,
        hello: ReceivedHello,
        mut socket: TcpStream,
        server_name: String,
        policy_verifiers: &[Arc<ClientVerifier>],
    ) -> io::Result<(TlsStream<ReadAhead>, TlsPeer)> {
        let accepted = match hello.accepted {
            Ok(accepted) => accepted,
            Err(refused) => {
                let (error, mut alert) = *refused;
                let mut bytes = Vec::new();
                alert.write_all(&mut bytes)?;
                socket.write_all(&bytes).await?;
                return Err(hello::refusal(error));
            }
        };
        let stream = StartHandshake::from_parts(accepted, ReadAhead::new(socket))
            .into_stream(self.config_for(policy_verifiers))
            .await?;
        let (_, session) = stream.get_ref();
        let suite = session.negotiated_cipher_suite();
        let suite = suite.ok_or_else(|| hello::refusal(rustls::Error::HandshakeNotComplete))?;
        let chain = session.peer_certificates().unwrap_or_default().to_vec();
        let peer = self.peer(server_name, policy_verifiers, suite, chain);
        Ok((stream.into(), peer))
    }

    /// Returns the client of a handshake that has succeeded.
    pub(super) fn peer(
        &self,
        server_name: String,
        policy_verifiers: &[Arc<ClientVerifier>],
        suite: SupportedCipherSuite,
        chain: Vec<CertificateDer<'static>>,
    ) -> TlsPeer {
        let was_asked = self.verifier.is_some() || !policy_verifiers.is_empty();
        let mut peer = TlsPeer::new(server_name, was_asked, self.id);
        peer.suite = Some(suite);
        peer.is_verified = self.has_verified(&chain).into();
        peer.chain = chain;
        peer
    }

    /// Returns the cipher suites that it can agree on.
    pub(super) fn suites(&self) -> &[SupportedCipherSuite] {
        &self.settings.resolver.suites
    }

    /// QUIC needs TLS 1.3.
    pub fn can_serve_quic(&self) -> bool {
        self.suites().iter().any(|suite| suite.tls13().is_some())
    }

    pub(super) fn config_for(&self, policy_verifiers: &[Arc<ClientVerifier>]) -> Arc<ServerConfig> {
        let own = self.verifier.as_ref();
        if policy_verifiers.is_empty() || own.is_some_and(|own| !own.optional) {
            return self.config.clone();
        }
        let request = CertificateRequest::new(policy_verifiers.iter().chain(own));
        self.settings.config(Some(Arc::new(request)))
    }

    /// Where a certificate is optional, the handshake has let an invalid one pass.
    fn has_verified(&self, chain: &[CertificateDer<'_>]) -> bool {
        let verifier = self.verifier.as_ref();
        verifier.is_some_and(|verifier| !verifier.optional || verifier.is_valid(chain))
    }

    /// Returns the client of a dry run, which is assumed to have been admitted.
    pub fn assumed_peer(&self, server_name: String) -> TlsPeer {
        TlsPeer::new(server_name, true, self.id)
    }

    /// Returns whether a handshake that another listener has done will do for this one too.
    pub fn accepts_handshake_of(&self, peer: &TlsPeer) -> bool {
        let suites = self.suites();
        self.verifier.is_none() && peer.suite.is_none_or(|suite| suites.contains(&suite))
    }

    /// Returns whether a connection, which may be older than this server, meets its demands.
    pub fn admits(&self, peer: &TlsPeer) -> bool {
        if peer.admitted_by.load(Ordering::Relaxed) == self.id {
            return true;
        }
        let verifier = self.verifier.as_ref();
        let is_verified = verifier.is_some_and(|verifier| verifier.is_valid(&peer.chain));
        peer.is_verified.store(is_verified, Ordering::Relaxed);
        let is_admitted = is_verified || verifier.is_none_or(|verifier| verifier.optional);
        if is_admitted {
            peer.admitted_by.store(self.id, Ordering::Relaxed);
        }
        is_admitted
    }
}

fn is_of_allowed_version(suite: SupportedCipherSuite, policy: &ir::GatewayPolicy) -> bool {
    if suite.tls13().is_some() {
        policy.max_tls != Some(TlsVersion::V1_2)
    } else {
        policy.min_tls != Some(TlsVersion::V1_3)
    }
}
