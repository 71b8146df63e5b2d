//! A client that puts any bytes on the streams of a QUIC connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ClientConfig, Endpoint};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use tokio::time::timeout;

pub const HOST: &str = "a.example.com";
/// This divides an input into the bytes of one stream and those of the next.
const SEPARATOR: u8 = b'|';

pub struct QuicClient {
    endpoint: Endpoint,
    proxy: SocketAddr,
}

impl QuicClient {
    pub fn new(proxy: SocketAddr, certificate: CertificateDer<'static>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(certificate).unwrap();
        let mut tls = propylon_ir::tls::client()
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.alpn_protocols = vec![b"h3".into()];
        let tls = QuicClientConfig::try_from(tls).unwrap();
        let mut endpoint = Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        endpoint.set_default_client_config(ClientConfig::new(Arc::new(tls)));
        Self { endpoint, proxy }
    }

    /// The input's first part goes on a unidirectional stream, and each other is a request. Returns
    /// the responses, or `None` if one has not ended in time.
    pub async fn send(&self, input: &[u8], time_limit: Duration) -> Option<Vec<u8>> {
        let connecting = self.endpoint.connect(self.proxy, HOST).unwrap();
        let connection = connecting.await.unwrap();
        let mut parts = input.splitn(8, |byte| *byte == SEPARATOR);
        let mut control = connection.open_uni().await.unwrap();
        let exchange = async {
            _ = control.write_all(parts.next().unwrap_or_default()).await;
            let mut responses = Vec::new();
            for part in parts {
                let Ok((mut request, mut response)) = connection.open_bi().await else {
                    break;
                };
                _ = request.write_all(part).await;
                _ = request.finish();
                responses.extend(response.read_to_end(1 << 20).await.unwrap_or_default());
            }
            responses
        };
        timeout(time_limit, exchange).await.ok()
    }
}
