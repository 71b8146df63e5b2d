//! The admin port's HTTP server.

use std::convert::Infallible;
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use http::header::HOST;
use http::uri::Authority;
use http::{HeaderMap, Method, Request, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::connection_limiter::ConnectionLimiter;
use crate::page::{Chunks, Lines, Page};
use crate::readiness::Readiness;
use crate::tasks;

const MAX_CONNECTIONS: usize = 64;
/// It does not apply to a connection that carries a stream.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(30);
const HEADER_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);
const MAX_STREAMS: usize = 16;

const BUILD_INFO: &str = concat!(
    "# HELP propylon_build_info The version of this process. Its value is always 1.\n",
    "# TYPE propylon_build_info gauge\n",
    "propylon_build_info{version=\"",
    env!("CARGO_PKG_VERSION"),
    "\"} 1\n",
);

static STREAMS: Semaphore = Semaphore::const_new(MAX_STREAMS);

/// The content that the process supplies to the admin port.
pub trait Pages: Send + Sync {
    /// The config as JSON, with its secrets redacted. It may block.
    fn config(&self) -> String;
    /// The text of the metrics that are not in the default registry. It may block.
    fn metrics(&self) -> Chunks;
    /// Returns `None` if the process has no traffic, and an error if the query is invalid.
    fn stream(&self, kind: StreamKind, query: &str) -> Option<anyhow::Result<Lines>>;
    /// Runs the probe of a sidecar's app that has this path, if there is one.
    fn app_probe(&self, path: &str) -> Option<BoxFuture<'static, bool>>;
}

#[derive(Clone, Copy)]
pub enum StreamKind {
    Tap,
    Traffic,
}

pub async fn serve(listener: TcpListener, readiness: Readiness, pages: Arc<dyn Pages>) {
    let mut limiter = ConnectionLimiter::new(MAX_CONNECTIONS);
    loop {
        let Ok((socket, peer)) = listener.accept().await else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let connection = Connection {
            peer,
            readiness: readiness.clone(),
            pages: pages.clone(),
            stream: OnceLock::new(),
        };
        limiter.spawn(peer.ip(), connection.serve(socket)).await;
    }
}

/// A client's connection, which carries one request.
struct Connection {
    peer: SocketAddr,
    readiness: Readiness,
    pages: Arc<dyn Pages>,
    /// This is set once the response is a stream.
    stream: OnceLock<SemaphorePermit<'static>>,
}

impl Connection {
    async fn serve(self, socket: TcpStream) {
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.handle(request).await.into_response())
        });
        let serving = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .keep_alive(false)
            .serve_connection(TokioIo::new(socket), service);
        let mut serving = pin!(serving);
        let is_over = timeout(CONNECTION_LIFETIME, &mut serving).await.is_ok();
        if !is_over && self.stream.get().is_some() {
            _ = serving.await;
        }
    }

    async fn handle(&self, request: Request<Incoming>) -> Page {
        let is_get = matches!(*request.method(), Method::GET | Method::HEAD);
        let is_loopback = self.peer.ip().to_canonical().is_loopback();
        let pages = self.pages.clone();
        match request.uri().path() {
            _ if !is_get => Page::text(StatusCode::METHOD_NOT_ALLOWED, "use GET"),
            "/healthz" => health_page(),
            "/readyz"
                if request.uri().query() == Some("serving") && self.readiness.still_serves() =>
            {
                Page::text(StatusCode::OK, "draining")
            }
            "/readyz" => readiness_page(&self.readiness),
            "/metrics" => render(move || metrics_page(&*pages)).await,
            path @ ("/config" | "/tap" | "/traffic") if !is_loopback => Page::text(
                StatusCode::FORBIDDEN,
                &format!("{path} answers only on loopback; use kubectl port-forward"),
            ),
            "/config" => render(move || config_page(&*pages)).await,
            "/tap" => self.stream_page(StreamKind::Tap, &request),
            "/traffic" => self.stream_page(StreamKind::Traffic, &request),
            path => match pages.app_probe(path) {
                Some(probe) => probe_page(probe.await),
                None => Page::text(
                    StatusCode::NOT_FOUND,
                    "try /healthz, /readyz, /metrics or /config",
                ),
            },
        }
    }

    fn stream_page(&self, kind: StreamKind, request: &Request<Incoming>) -> Page {
        if !is_for_loopback(request.headers()) {
            return Page::text(
                StatusCode::FORBIDDEN,
                "the Host must be localhost, or a loopback address",
            );
        }
        let Ok(permit) = STREAMS.try_acquire() else {
            let message = format!("{MAX_STREAMS} taps and consoles are watching already");
            return Page::text(StatusCode::TOO_MANY_REQUESTS, &message);
        };
        match self
            .pages
            .stream(kind, request.uri().query().unwrap_or_default())
        {
            None => Page::text(StatusCode::NOT_FOUND, "this process carries no traffic"),
            Some(Err(error)) => Page::text(StatusCode::BAD_REQUEST, &error.to_string()),
            Some(Ok(lines)) => {
                _ = self.stream.set(permit);
                Page::of_lines(lines)
            }
        }
    }
}

/// Whether a request's Host is this machine's loopback. Any other name may be a web site's, whose
/// DNS points here so that its scripts can read our answers.
pub fn is_for_loopback(headers: &HeaderMap) -> bool {
    let host = headers
        .get(HOST)
        .map(|host| Authority::try_from(host.as_bytes()));
    let Some(Ok(authority)) = host else {
        return false;
    };
    let host = authority.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

fn health_page() -> Page {
    match tasks::stuck() {
        None => Page::text(StatusCode::OK, "ok"),
        Some(task) => Page::text(StatusCode::SERVICE_UNAVAILABLE, &format!("{task} is stuck")),
    }
}

/// Anybody may ask for it, so it tells nothing of the app's answer.
fn probe_page(has_passed: bool) -> Page {
    if has_passed {
        Page::text(StatusCode::OK, "ok")
    } else {
        let message = "the app failed its probe; the sidecar's log has the cause";
        Page::text(StatusCode::SERVICE_UNAVAILABLE, message)
    }
}

fn readiness_page(readiness: &Readiness) -> Page {
    let pending = readiness.pending();
    if pending.is_empty() {
        return Page::text(StatusCode::OK, "ok");
    }
    let message = format!("waiting for {}", pending.join(", and for "));
    Page::text(StatusCode::SERVICE_UNAVAILABLE, &message)
}

fn metrics_page(pages: &dyn Pages) -> Page {
    let Ok(registered) = TextEncoder::new().encode_to_string(&prometheus::gather()) else {
        return Page::failed();
    };
    let chunks = pages.metrics().chain([registered, BUILD_INFO.into()]);
    Page::of_chunks(TEXT_FORMAT, Box::new(chunks))
}

fn config_page(pages: &dyn Pages) -> Page {
    Page::whole(StatusCode::OK, "application/json", pages.config())
}

/// Makes a page on a thread that may block.
async fn render(make: impl FnOnce() -> Page + Send + 'static) -> Page {
    let result = spawn_blocking(make).await;
    result.unwrap_or_else(|_| Page::failed())
}
