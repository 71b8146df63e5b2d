//! TLS within QUIC. quinn has one config for a whole port, but listeners differ in their
//! certificates, ciphers and clients' CAs. So the real session starts only once the ClientHello has
//! named its server.

use std::any::Any;
use std::sync::{Arc, LazyLock, OnceLock};

use quinn::crypto::rustls::QuicServerConfig;
use quinn::crypto::{
    self, ExportKeyingMaterialError, HeaderKey, KeyPair, Keys, PacketKey, Session,
    UnsupportedVersion,
};
use quinn::{ConnectionError, ConnectionId, Side, TransportErrorCode};
use quinn_proto::TransportError;
use quinn_proto::transport_parameters::TransportParameters;
use rustls::AlertDescription;
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::pki_types::CertificateDer;
use rustls::server::ResolvesServerCertUsingSni;

use super::client_verifier::ClientVerifier;
use super::hello;
use super::peer::TlsPeer;
use super::server::TlsServer;
use crate::error::Failure;
use crate::{limits, router};

/// It makes the keys of Initial packets and the tags of Retry packets, which no listener changes.
static INITIAL: LazyLock<Arc<dyn crypto::ServerConfig>> = LazyLock::new(|| {
    let config = propylon_ir::tls::server()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
    for_quic(config)
});

/// A listener's TLS, and what may verify a client's certificate for one server name there.
type Choice = (Arc<TlsServer>, Vec<Arc<ClientVerifier>>);
type Chooser = dyn Fn(&str) -> Result<Choice, Failure> + Send + Sync;

/// The TLS of one connection.
pub(crate) struct QuicTls {
    choose: Box<Chooser>,
    chosen: OnceLock<Result<(String, Choice), Failure>>,
    suite: OnceLock<u16>,
}

impl QuicTls {
    pub fn new(
        choose: impl Fn(&str) -> Result<Choice, Failure> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            choose: Box::new(choose),
            chosen: OnceLock::new(),
            suite: OnceLock::new(),
        })
    }

    /// Returns why no listener took the ClientHello, if that is so.
    pub fn refusal(&self) -> Option<Failure> {
        self.chosen.get()?.as_ref().err().copied()
    }

    /// Returns the client, once its handshake has succeeded.
    pub fn peer(&self, connection: &quinn::Connection) -> Option<TlsPeer> {
        let (name, (server, policy_verifiers)) = self.chosen.get()?.as_ref().ok()?;
        let code = *self.suite.get()?;
        let mut suites = server.suites().iter();
        let suite = *suites.find(|suite| u16::from(suite.suite()) == code)?;
        let chain = match connection.peer_identity() {
            Some(identity) => *identity.downcast::<Vec<CertificateDer<'static>>>().ok()?,
            None => Vec::new(),
        };
        Some(server.peer(name.clone(), policy_verifiers, suite, chain))
    }

    fn config_for(&self, hello: &[u8]) -> Result<Arc<dyn crypto::ServerConfig>, TransportError> {
        let name = hello::server_name_in(hello).ok_or(alert(AlertDescription::DecodeError))?;
        let name = router::host(&name).into_owned();
        let chosen = self
            .chosen
            .get_or_init(|| (self.choose)(&name).map(|choice| (name, choice)));
        let Ok((_, (server, policy_verifiers))) = chosen else {
            return Err(alert(AlertDescription::UnrecognisedName));
        };
        // quinn would panic.
        if !server.can_serve_quic() {
            return Err(alert(AlertDescription::ProtocolVersion));
        }
        // It accepts no early data, so there is no 0-RTT, whose requests could be replayed.
        let mut config = Arc::unwrap_or_clone(server.config_for(policy_verifiers));
        config.alpn_protocols = vec![b"h3".into()];
        Ok(for_quic(config))
    }
}

fn for_quic(config: rustls::ServerConfig) -> Arc<dyn crypto::ServerConfig> {
    let initial = TLS13_AES_128_GCM_SHA256.tls13();
    let config = initial
        .and_then(rustls::Tls13CipherSuite::quic_suite)
        .and_then(|initial| QuicServerConfig::with_initial(Arc::new(config), initial).ok());
    Arc::new(config.expect("aws-lc-rs has the suite of Initial packets"))
}

fn alert(description: AlertDescription) -> TransportError {
    TransportErrorCode::crypto(description.into()).into()
}

/// Returns the label for the metric of clients' failed handshakes.
pub(crate) fn quic_failure_cause(error: &ConnectionError) -> &'static str {
    use AlertDescription as Alert;
    let is_any = |code: TransportErrorCode, alerts: &[Alert]| {
        alerts.iter().any(|each| alert(*each).code == code)
    };
    let about_certificate = [
        Alert::BadCertificate,
        Alert::CertificateExpired,
        Alert::CertificateUnknown,
        Alert::UnknownCA,
    ];
    match error {
        ConnectionError::TimedOut => "timeout",
        ConnectionError::ConnectionClosed(close)
            if is_any(close.error_code, &about_certificate) =>
        {
            "certificate_rejected"
        }
        ConnectionError::TransportError(error) => {
            let causes: [(&[Alert], _); 5] = [
                (&about_certificate, "client_certificate_invalid"),
                (&[Alert::CertificateRequired], "client_certificate_missing"),
                (&[Alert::HandshakeFailure], "no_common_cipher"),
                (&[Alert::NoApplicationProtocol], "no_common_protocol"),
                (&[Alert::ProtocolVersion], "protocol_version"),
            ];
            let found = causes.iter().find(|(alerts, _)| is_any(error.code, alerts));
            found.map_or("malformed", |(_, cause)| cause)
        }
        _ => "closed",
    }
}

impl crypto::ServerConfig for QuicTls {
    fn initial_keys(&self, version: u32, id: &ConnectionId) -> Result<Keys, UnsupportedVersion> {
        INITIAL.initial_keys(version, id)
    }

    fn retry_tag(&self, version: u32, id: &ConnectionId, packet: &[u8]) -> [u8; 16] {
        INITIAL.retry_tag(version, id, packet)
    }

    fn start_session(
        self: Arc<Self>,
        version: u32,
        parameters: &TransportParameters,
    ) -> Box<dyn Session> {
        Box::new(DeferredSession {
            tls: self,
            version,
            parameters: *parameters,
            hello: Some(Vec::new()),
            session: INITIAL.clone().start_session(version, parameters),
        })
    }
}

struct DeferredSession {
    tls: Arc<QuicTls>,
    version: u32,
    parameters: TransportParameters,
    /// What has come of the ClientHello, until that is whole.
    hello: Option<Vec<u8>>,
    /// Until then, this is a session that has been given nothing.
    session: Box<dyn Session>,
}

impl Session for DeferredSession {
    fn read_handshake(&mut self, bytes: &[u8]) -> Result<bool, TransportError> {
        let Some(hello) = &mut self.hello else {
            return self.session.read_handshake(bytes);
        };
        hello.extend_from_slice(bytes);
        if hello.len() > limits::QUIC_HELLO_SIZE {
            return Err(TransportErrorCode::CRYPTO_BUFFER_EXCEEDED.into());
        }
        if !hello::is_whole(hello) {
            return Ok(false);
        }
        let config = self.tls.config_for(hello)?;
        self.session = config.start_session(self.version, &self.parameters);
        let hello = self.hello.take().unwrap_or_default();
        self.session.read_handshake(&hello)
    }

    /// quinn does not tell the cipher suite, so it is read from our first message.
    fn write_handshake(&mut self, output: &mut Vec<u8>) -> Option<Keys> {
        let before = output.len();
        let keys = self.session.write_handshake(output);
        if let Some(suite) = output.get(before..).and_then(hello::suite_in) {
            _ = self.tls.suite.set(suite);
        }
        keys
    }

    fn initial_keys(&self, id: &ConnectionId, side: Side) -> Keys {
        self.session.initial_keys(id, side)
    }

    fn handshake_data(&self) -> Option<Box<dyn Any>> {
        self.session.handshake_data()
    }

    fn peer_identity(&self) -> Option<Box<dyn Any>> {
        self.session.peer_identity()
    }

    fn early_crypto(&self) -> Option<(Box<dyn HeaderKey>, Box<dyn PacketKey>)> {
        self.session.early_crypto()
    }

    fn early_data_accepted(&self) -> Option<bool> {
        self.session.early_data_accepted()
    }

    fn is_handshaking(&self) -> bool {
        self.session.is_handshaking()
    }

    fn transport_parameters(&self) -> Result<Option<TransportParameters>, TransportError> {
        self.session.transport_parameters()
    }

    fn next_1rtt_keys(&mut self) -> Option<KeyPair<Box<dyn PacketKey>>> {
        self.session.next_1rtt_keys()
    }

    fn is_valid_retry(&self, id: &ConnectionId, header: &[u8], payload: &[u8]) -> bool {
        self.session.is_valid_retry(id, header, payload)
    }

    fn export_keying_material(
        &self,
        output: &mut [u8],
        label: &[u8],
        context: &[u8],
    ) -> Result<(), ExportKeyingMaterialError> {
        self.session.export_keying_material(output, label, context)
    }
}
