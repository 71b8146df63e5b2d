//! A well-behaved HTTP client, on one connection. It never retries.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::{Stream, StreamExt};
use http::{HeaderMap, Request, Response, Version};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use super::in_time;

pub const VERSIONS: [Version; 2] = [Version::HTTP_11, Version::HTTP_2];

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into())
        .map_err(io::Error::other)
        .boxed_unsync()
}

/// A body of unknown length.
pub fn streamed(frames: impl Stream<Item = Frame<Bytes>> + Send + 'static) -> Body {
    StreamBody::new(frames.map(Ok)).boxed_unsync()
}

/// Every value of a header, joined by `|`. It is empty if there is none.
pub fn values(headers: &HeaderMap, name: &str) -> String {
    headers
        .get_all(name)
        .iter()
        .map(|value| value.to_str().unwrap())
        .collect::<Vec<_>>()
        .join("|")
}

/// A request. Its URL is `host/path`, or only a path, for example.com.
pub struct TestRequest {
    pub(super) host: String,
    pub(super) path: String,
    pub(super) head: http::request::Builder,
    pub(super) body: Body,
}

pub fn ask(method: &str, url: &str) -> TestRequest {
    let (host, path) = url.split_at(url.find('/').unwrap());
    let host = if host.is_empty() { "example.com" } else { host };
    TestRequest {
        host: host.into(),
        path: path.into(),
        head: Request::builder().method(method),
        body: whole(""),
    }
}

pub fn get(url: &str) -> TestRequest {
    ask("GET", url)
}

pub fn post(url: &str, body: impl Into<Bytes>) -> TestRequest {
    ask("POST", url).body(whole(body))
}

impl TestRequest {
    pub fn header(self, name: &str, value: &str) -> Self {
        Self {
            head: self.head.header(name, value),
            ..self
        }
    }

    pub fn body(self, body: Body) -> Self {
        Self { body, ..self }
    }
}

/// It equals a text such as `200 app` or `404 no_route`: its status and its body.
#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
    pub trailers: HeaderMap,
}

impl Reply {
    pub async fn read(response: Response<Incoming>) -> hyper::Result<Self> {
        let (head, body) = response.into_parts();
        let body = in_time(body.collect()).await?;
        let trailers = body.trailers().cloned().unwrap_or_default();
        let body = String::from_utf8_lossy(&body.to_bytes()).into();
        Ok(Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body,
            trailers,
        })
    }

    pub fn header(&self, name: &str) -> String {
        values(&self.headers, name)
    }

    pub fn summary(&self) -> String {
        format!("{} {}", self.status, self.body).trim_end().into()
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, summary: &&str) -> bool {
        self.summary() == *summary
    }
}

pub enum Client {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

impl Client {
    pub async fn connect(address: SocketAddr, version: Version) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self::over(socket, version).await.unwrap()
    }

    pub async fn over(
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        version: Version,
    ) -> hyper::Result<Self> {
        if version == Version::HTTP_2 {
            let mut options = http2::Builder::new(TokioExecutor::new());
            let (sender, connection) = options
                .max_header_list_size(1 << 20)
                .handshake(TokioIo::new(socket))
                .await?;
            tokio::spawn(connection);
            Ok(Self::Http2(sender))
        } else {
            let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
            tokio::spawn(connection);
            Ok(Self::Http1(sender))
        }
    }

    /// Returns at the response's head.
    pub async fn begin(
        &mut self,
        TestRequest {
            host,
            path,
            head,
            body,
        }: TestRequest,
    ) -> hyper::Result<Response<Incoming>> {
        match self {
            Self::Http1(sender) => {
                sender.ready().await?;
                sender
                    .send_request(head.uri(path).header("host", host).body(body).unwrap())
                    .await
            }
            Self::Http2(sender) => {
                sender.ready().await?;
                sender
                    .send_request(head.uri(format!("http://{host}{path}")).body(body).unwrap())
                    .await
            }
        }
    }

    pub async fn try_send(&mut self, ask: TestRequest) -> hyper::Result<Reply> {
        Reply::read(in_time(self.begin(ask)).await?).await
    }

    pub async fn send(&mut self, ask: TestRequest) -> Reply {
        self.try_send(ask).await.unwrap()
    }

    pub async fn get(&mut self, url: &str) -> Reply {
        self.send(get(url)).await
    }

    /// How often each reply came, of so many requests in turn.
    pub async fn tally(&mut self, url: &str, requests: usize) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        for _ in 0..requests {
            *counts.entry(self.get(url).await.summary()).or_default() += 1;
        }
        counts
    }

    /// The different replies to enough requests that each of a few endpoints gets one.
    pub async fn replies(&mut self, url: &str) -> Vec<String> {
        self.tally(url, 60).await.into_keys().collect()
    }

    /// Opens a request to a backend's `/echo`, and leaves it open both ways.
    pub async fn converse(&mut self, url: &str) -> Conversation {
        let (said, frames) = mpsc::unbounded();
        let response = in_time(self.begin(ask("POST", url).body(streamed(frames))))
            .await
            .unwrap();
        assert_eq!(response.status(), 200);
        let mut conversation = Conversation {
            said,
            heard: response.into_body(),
        };
        assert!(conversation.is_alive().await);
        conversation
    }
}

pub struct Conversation {
    said: mpsc::UnboundedSender<Frame<Bytes>>,
    heard: Incoming,
}

impl Conversation {
    /// Whether one byte goes there and back.
    pub async fn is_alive(&mut self) -> bool {
        _ = self.said.unbounded_send(Frame::data("x".into()));
        in_time(self.heard.frame())
            .await
            .is_some_and(|frame| frame.is_ok_and(|frame| frame.is_data()))
    }

    /// Waits for it to end, and says whether that was by an error.
    pub async fn ends_in_error(self) -> bool {
        in_time(self.heard.collect()).await.is_err()
    }

    /// Ends the request, and says whether the response then ended well.
    pub async fn ends_cleanly(self) -> bool {
        self.said.close_channel();
        !self.ends_in_error().await
    }
}
