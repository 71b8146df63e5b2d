//! A client's bytes, sent over loopback to a proxy in this process. A backend with a parser of its
//! own judges what arrives.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use propylon_dataplane::{PortSharing, Proxy, router};
use socket2::SockRef;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;
use tokio::runtime::Runtime;

use crate::quic::{self, QuicClient};

/// Long enough for most answers. An input that is cut short gets none, and waits it out.
const LISTEN: Duration = Duration::from_millis(5);
const HUNG: Duration = Duration::from_mins(1);

/// A panic in another thread would otherwise show as no more than a closed connection.
static PANICKED: AtomicBool = AtomicBool::new(false);
static RIG: LazyLock<Rig> = LazyLock::new(Rig::start);

struct Rig {
    plain: SocketAddr,
    tls: SocketAddr,
    guarded: SocketAddr,
    quic: QuicClient,
    runtime: Runtime,
    _proxy: Proxy,
}

impl Rig {
    fn start() -> Self {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.store(true, Ordering::SeqCst);
            report(panic);
        }));
        let [backend, plain, tls, guarded] =
            [(); 4].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
        let [plain, tls, guarded] = [plain, tls, guarded].map(|free| free.local_addr().unwrap());
        let identity = rcgen::generate_simple_self_signed([quic::HOST.into()]).unwrap();
        let manifest = include_str!("traffic.yaml")
            .replace("PLAIN_PORT", &plain.port().to_string())
            .replace("TLS_PORT", &tls.port().to_string())
            .replace("GUARDED_PORT", &guarded.port().to_string())
            .replace(
                "BACKEND_PORT",
                &backend.local_addr().unwrap().port().to_string(),
            )
            .replace("CHAIN_PEM", &format!("{:?}", identity.cert.pem()))
            .replace(
                "KEY_PEM",
                &format!("{:?}", identity.signing_key.serialize_pem()),
            );
        let update = crate::config::translate(manifest.as_bytes())
            .unwrap()
            .pop()
            .unwrap();
        let runtime = Runtime::new().unwrap();
        runtime.spawn(serve(backend));
        let proxy = runtime
            .block_on(async { Proxy::start(NonZeroUsize::MIN, None, PortSharing::Exclusive) })
            .unwrap();
        let report = runtime.block_on(proxy.apply("default/fuzz".into(), update));
        assert!(
            report.faults.is_empty() && report.refused.is_empty(),
            "{report:?}"
        );
        let answer = send(plain, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", HUNG);
        assert!(
            answer.starts_with(b"HTTP/1.1 200 "),
            "{}",
            answer.escape_ascii()
        );
        let answer = send(guarded, b"GET / HTTP/1.1\r\nHost: a\r\n\r\n", HUNG);
        assert!(
            answer.starts_with(b"HTTP/1.1 401 "),
            "{}",
            answer.escape_ascii()
        );
        let quic = runtime.block_on(async { QuicClient::new(tls, identity.cert.der().clone()) });
        let answer = runtime.block_on(quic.send(include_bytes!("../seeds/http3/get"), HUNG));
        assert!(answer.is_some_and(|answer| answer.ends_with(b"ok")));
        Self {
            plain,
            tls,
            guarded,
            quic,
            runtime,
            _proxy: proxy,
        }
    }
}

async fn serve(listener: TcpListener) {
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    loop {
        let (reader, writer) = listener.accept().await.unwrap().0.into_split();
        let socket = TokioIo::new(tokio::io::join(Lenient(reader), writer));
        let connection = http1::Builder::new()
            .max_headers(1024)
            .serve_connection(socket, service_fn(judge));
        tokio::spawn(async move {
            let error = connection.await.err();
            assert!(
                !error.as_ref().is_some_and(hyper::Error::is_parse),
                "the backend read {error:?}"
            );
        });
    }
}

/// hyper refuses some bytes in a target that the proxy passes on, as nginx does. This shows it a
/// plain one for each.
struct Lenient(OwnedReadHalf);

impl AsyncRead for Lenient {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        ready!(Pin::new(&mut self.0).poll_read(cx, buffer))?;
        for byte in buffer.filled_mut().iter_mut().skip(before) {
            if !byte.is_ascii() || b"\"<>`".contains(byte) {
                *byte = b'~';
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A smuggled request would lack our headers, and a misread path would pass the rule for
/// `/private`.
async fn judge(request: Request<Incoming>) -> hyper::Result<Response<String>> {
    let values = |name| Vec::from_iter(request.headers().get_all(name));
    assert_eq!(values("x-real-ip"), ["127.0.0.1"], "{request:?}");
    assert_eq!(values("x-forwarded-for"), ["127.0.0.1"], "{request:?}");
    assert_eq!(
        (values("host").len(), values("x_forwarded_for").len()),
        (1, 0),
        "{request:?}"
    );
    let path = request.uri().path();
    assert!(
        request.uri().authority().is_none()
            && router::path(path).is_some_and(|normal| normal == path)
    );
    assert!(
        crate::normalize::segments(path)
            .first()
            .is_none_or(|first| first != b"private"),
        "{request:?}"
    );
    Ok(Response::new("ok".into()))
}

/// Returns all that the proxy says before it closes, which it must do once we have.
fn send(address: SocketAddr, input: &[u8], timeout: Duration) -> Vec<u8> {
    let mut socket = TcpStream::connect(address).unwrap();
    SockRef::from(&socket)
        .set_linger(Some(Duration::ZERO))
        .unwrap();
    socket.set_read_timeout(Some(timeout)).unwrap();
    _ = socket.write_all(input).and_then(|()| socket.peek(&mut [0]));
    _ = socket.shutdown(Shutdown::Write);
    socket.set_read_timeout(Some(HUNG)).unwrap();
    let mut answer = Vec::new();
    let hung = socket
        .read_to_end(&mut answer)
        .is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock);
    assert!(
        !hung && !PANICKED.load(Ordering::SeqCst),
        "after {}",
        input.escape_ascii()
    );
    answer
}

/// HTTP/1, or HTTP/2 after its preface.
pub fn request(input: &[u8]) {
    let answer = send(RIG.plain, input, LISTEN);
    let is_http1 = answer.is_empty() || answer.starts_with(b"HTTP/1.1 ");
    assert!(
        is_http1 || input.starts_with(b"PRI * HTTP/2"),
        "{}",
        answer.escape_ascii()
    );
}

/// Every request's stream is answered or reset, and the backend judges what it gets.
pub fn http3(input: &[u8]) {
    let answer = RIG.runtime.block_on(RIG.quic.send(input, HUNG));
    assert!(
        answer.is_some() && !PANICKED.load(Ordering::SeqCst),
        "after {}",
        input.escape_ascii()
    );
}

/// The answer is nothing, a handshake record or an alert.
pub fn hello(input: &[u8]) {
    let answer = send(RIG.tls, input, LISTEN);
    assert!(
        matches!(answer[..], [] | [21 | 22, 3, ..]),
        "{}",
        answer.escape_ascii()
    );
}

/// Perhaps a PROXY header, and requests from a trusted proxy. Nobody has the key to sign a token,
/// so only an excepted path gets the direct response.
pub fn relayed(input: &[u8]) {
    let answer = send(RIG.guarded, input, LISTEN);
    let input = percent_encoding::percent_decode(input).collect::<Vec<_>>();
    let names_exception = input.windows(7).any(|window| window == b"/public");
    assert!(
        !answer.starts_with(b"HTTP/1.1 200 ") || names_exception,
        "{}",
        input.escape_ascii()
    );
}
