//! An HTTP/3 client, and a proxy that serves it.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use h3::client::{RequestStream, SendRequest};
use h3::error::{Code, StreamError};
use http_body_util::BodyExt;
use quinn::crypto::rustls::QuicClientConfig;
use quinn::{ConnectionError, Endpoint};

use super::{
    Backend, Ca, HTTPS_LISTENER, Proxy, ProxyBuilder, Reply, TLS, TestRequest, TlsClient, all_to,
    gateway, get, http_route, in_time, on_gateway,
};

pub const HTTP3: &str = "http3: {enabled: true}";

/// A proxy with an HTTPS listener for example.com, and a backend that gets all its requests.
pub struct Http3Site {
    pub proxy: Proxy,
    pub ca: Ca,
    pub app: Backend,
    /// Its manifests, without the GatewayPolicy.
    pub base: String,
}

impl Http3Site {
    pub async fn start() -> Self {
        Self::with(ProxyBuilder::new(), HTTP3, "").await
    }

    /// Takes the fields of its GatewayPolicy, and more manifests.
    pub async fn with(builder: ProxyBuilder, policy: &str, more: &str) -> Self {
        let ca = Ca::new();
        let app = Backend::start("app").await;
        let base = [
            &gateway(&[HTTPS_LISTENER]),
            &ca.issue(&["example.com"]).secret("cert"),
            &http_route("app", &all_to("app")),
            &app.service(),
            more,
        ]
        .concat();
        let policy = on_gateway("GatewayPolicy", policy);
        let proxy = builder.serve(&[&base, &policy]).await;
        Self {
            proxy,
            ca,
            app,
            base,
        }
    }

    pub async fn client(&self) -> Http3Client {
        let tls = self.ca.tls_client();
        let connected = Http3Client::connect(&tls, self.proxy.at(TLS), "example.com").await;
        connected.unwrap()
    }

    /// Returns a connection on which nothing of HTTP/3 has been sent.
    pub async fn quic(&self) -> quinn::Connection {
        let endpoint = self.ca.tls_client().quic_endpoint();
        let connecting = endpoint.connect(self.proxy.at(TLS), "example.com");
        in_time(connecting.unwrap()).await.unwrap()
    }
}

impl TlsClient {
    pub fn quic_endpoint(&self) -> Endpoint {
        let mut tls = self.0.clone();
        tls.alpn_protocols = vec![b"h3".into()];
        let tls = QuicClientConfig::try_from(tls).unwrap();
        let mut endpoint = Endpoint::client(([127, 0, 0, 1], 0).into()).unwrap();
        endpoint.set_default_client_config(quinn::ClientConfig::new(Arc::new(tls)));
        endpoint
    }
}

#[derive(Clone)]
pub struct Http3Client {
    pub endpoint: Endpoint,
    pub quic: quinn::Connection,
    sender: SendRequest<h3_quinn::OpenStreams, Bytes>,
}

impl Http3Client {
    pub async fn connect(
        tls: &TlsClient,
        address: SocketAddr,
        name: &str,
    ) -> Result<Self, ConnectionError> {
        let endpoint = tls.quic_endpoint();
        let quic = in_time(endpoint.connect(address, name).unwrap()).await?;
        let opened = h3::client::new(h3_quinn::Connection::new(quic.clone())).await;
        let (mut driver, sender) = opened.map_err(|_| ConnectionError::LocallyClosed)?;
        tokio::spawn(async move { poll_fn(|cx| driver.poll_close(cx)).await });
        Ok(Self {
            endpoint,
            quic,
            sender,
        })
    }

    /// Sends a request's head. Its body follows in the background.
    pub async fn begin(&mut self, ask: TestRequest) -> Result<Http3Response, StreamError> {
        let head = ask.head.uri(format!("https://{}{}", ask.host, ask.path));
        let stream = in_time(self.sender.send_request(head.body(()).unwrap())).await?;
        let (mut request, response) = stream.split();
        let mut body = ask.body;
        tokio::spawn(async move {
            while let Some(Ok(frame)) = body.frame().await {
                match frame.into_data() {
                    Ok(data) => request.send_data(data).await?,
                    Err(frame) => {
                        request
                            .send_trailers(frame.into_trailers().unwrap())
                            .await?
                    }
                }
            }
            request.finish().await
        });
        Ok(Http3Response(response))
    }

    pub async fn try_send(&mut self, ask: TestRequest) -> Result<Reply, StreamError> {
        self.begin(ask).await?.read().await
    }

    pub async fn send(&mut self, ask: TestRequest) -> Reply {
        self.try_send(ask).await.unwrap()
    }

    pub async fn get(&mut self, url: &str) -> Reply {
        self.send(get(url)).await
    }

    /// Waits until the proxy closes the connection, which it must do with `H3_NO_ERROR`.
    pub async fn is_closed_in_good_order(&self) {
        match in_time(self.quic.closed()).await {
            ConnectionError::ApplicationClosed(close) => {
                assert_eq!(Code::H3_NO_ERROR, close.error_code.into_inner());
            }
            other => panic!("it was not closed by HTTP/3: {other}"),
        }
    }
}

pub struct Http3Response(pub RequestStream<h3_quinn::RecvStream, Bytes>);

impl Http3Response {
    pub async fn read(mut self) -> Result<Reply, StreamError> {
        let (head, ()) = in_time(self.0.recv_response()).await?.into_parts();
        let mut body = Vec::new();
        while let Some(data) = in_time(self.0.recv_data()).await? {
            body.extend_from_slice(data.chunk());
        }
        Ok(Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            body: String::from_utf8_lossy(&body).into(),
            trailers: in_time(self.0.recv_trailers()).await?.unwrap_or_default(),
        })
    }
}
