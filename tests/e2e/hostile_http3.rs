//! Clients that break the rules of HTTP/3, or try to use up the proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures::future::join_all;
use futures::stream;
use h3::error::Code;
use hyper::body::Frame;
use quinn::{ConnectionError, ReadError, ReadToEndError, RecvStream, SendStream};
use tokio::net::UdpSocket;

use crate::harness::*;

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const UNKNOWN: u8 = 0x21;

/// The start of a frame, which claims this length.
fn frame_header(kind: u8, length: usize) -> Vec<u8> {
    [&[kind][..], &(length as u64 | 3 << 62).to_be_bytes()].concat()
}

fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&frame_header(kind, payload.len()), payload].concat()
}

/// Every field is a literal, with a name of 7 to 134 bytes or a shorter one, and a short value.
fn fields(fields: &[(&str, &str)]) -> Vec<u8> {
    let mut section = vec![0, 0];
    for (name, value) in fields {
        match u8::try_from(name.len()).unwrap() {
            short @ ..7 => section.push(0x20 | short),
            long => section.extend([0x27, long - 7]),
        }
        section.extend(name.bytes());
        section.push(value.len().try_into().unwrap());
        section.extend(value.bytes());
    }
    frame(HEADERS, &section)
}

fn head(method: &str, path: &str, more: &[(&str, &str)]) -> Vec<u8> {
    let start = [
        (":method", method),
        (":scheme", "https"),
        (":authority", "example.com"),
        (":path", path),
    ];
    fields(&[&start, more].concat())
}

async fn begin(quic: &quinn::Connection, bytes: &[u8]) -> (SendStream, RecvStream) {
    let (mut request, response) = in_time(quic.open_bi()).await.unwrap();
    _ = in_time(request.write_all(bytes)).await;
    (request, response)
}

fn closed(error: ConnectionError) -> String {
    match error {
        ConnectionError::ApplicationClosed(close) => {
            format!("closed {}", Code::from(close.error_code.into_inner()))
        }
        other => other.to_string(),
    }
}

/// Returns the response's bytes as text, or how the stream or the connection was ended.
async fn outcome(mut response: RecvStream) -> String {
    match in_time(response.read_to_end(1 << 20)).await {
        Ok(bytes) => String::from_utf8_lossy(&bytes).trim_end().into(),
        Err(ReadToEndError::Read(ReadError::Reset(code))) => {
            format!("reset {}", Code::from(code.into_inner()))
        }
        Err(ReadToEndError::Read(ReadError::ConnectionLost(error))) => closed(error),
        Err(other) => panic!("{other}"),
    }
}

#[tokio::test]
async fn a_malformed_request_never_reaches_a_backend_whole() {
    const MALFORMED: &str = "reset H3_MESSAGE_ERROR";
    let site = Http3Site::start().await;
    let with = |name, value| head("POST", "/", &[(name, value)]);
    let body = |text: &str| frame(DATA, text.as_bytes());
    let trailers = fields(&[("x-sum", "1")]);
    let cases = [
        (vec![with("content-length", "4")], MALFORMED),
        (vec![with("content-length", "0"), body("a")], MALFORMED),
        (vec![with("content-length", "2"), body("abc")], MALFORMED),
        (
            vec![with("content-length", "2"), body("ab"), body("c")],
            "bad_request",
        ),
        (
            vec![with("content-length", "4"), body("abc")],
            "bad_request",
        ),
        (vec![with("content-length", "+1"), body("a")], "bad_request"),
        (
            vec![with("content-length", "99999999999999999999")],
            MALFORMED,
        ),
        (
            vec![with("transfer-encoding", "chunked"), body("0\r\n\r\n")],
            MALFORMED,
        ),
        (vec![with("connection", "close")], MALFORMED),
        (vec![with("upgrade", "websocket")], MALFORMED),
        (vec![with("te", "gzip")], MALFORMED),
        (vec![with("x-a", "b\r\nx-c: d")], MALFORMED),
        (vec![with("X-Upper", "a")], MALFORMED),
        (vec![with("host", "other.test")], MALFORMED),
        (vec![head("GET", "/a b", &[])], MALFORMED),
        (
            vec![fields(&[(":method", "GET"), (":authority", "example.com")])],
            "bad_request",
        ),
        (
            vec![fields(&[
                (":method", "CONNECT"),
                (":authority", "example.com:22"),
            ])],
            "connect",
        ),
        (vec![], "reset H3_REQUEST_INCOMPLETE"),
        (vec![body("a")], "closed H3_FRAME_UNEXPECTED"),
        (
            vec![with("a", "b"), frame(SETTINGS, b"")],
            "closed H3_FRAME_UNEXPECTED",
        ),
        (
            vec![with("a", "b"), trailers, body("a")],
            "closed H3_FRAME_UNEXPECTED",
        ),
        (
            vec![with("a", "b"), frame_header(DATA, 9), b"abc".into()],
            "closed H3_FRAME_ERROR",
        ),
        (
            vec![frame(HEADERS, b"\x05\0\x80")],
            "closed QPACK_DECOMPRESSION_FAILED",
        ),
    ];
    for (frames, expected) in cases {
        let bytes = frames.concat();
        let (mut request, response) = begin(&site.quic().await, &bytes).await;
        _ = request.finish();
        let outcome = outcome(response).await;
        assert!(
            outcome.contains(expected),
            "{}: {outcome}",
            bytes.escape_ascii()
        );
    }
    assert!(site.app.seen().iter().all(|seen| seen.body.is_none()));
    assert_eq!(site.client().await.get("/").await, "200 app");
}

#[tokio::test]
async fn empty_and_unknown_frames_do_not_end_a_body() {
    let site = Http3Site::start().await;
    let frames = [
        frame(UNKNOWN, &vec![0; 200_000]),
        head("POST", "/", &[("content-length", "2")]),
        frame(DATA, b"a"),
        frame(DATA, b""),
        frame(UNKNOWN, b"x"),
        frame(DATA, b"b"),
    ];
    let (mut request, response) = begin(&site.quic().await, &frames.concat()).await;
    request.finish().unwrap();
    assert!(outcome(response).await.ends_with("app"));
    assert_eq!(site.app.last().body.unwrap(), "ab");
}

#[tokio::test]
async fn a_frame_that_is_too_large_is_refused_before_it_is_buffered() {
    let site = Http3Site::start().await;
    let mut client = site.client().await;
    let (_request, response) = begin(&client.quic, &frame_header(HEADERS, 1 << 40)).await;
    assert!(outcome(response).await.ends_with("431"));
    // Each byte of this one stands for a whole field of QPACK's static table.
    let bomb = frame(HEADERS, &[&[0, 0][..], &[0xdf; 2000]].concat());
    let (_request, response) = begin(&client.quic, &bomb).await;
    assert!(outcome(response).await.ends_with("431"));
    assert_eq!(client.get("/").await, "200 app");

    let quic = site.quic().await;
    let mut control = quic.open_uni().await.unwrap();
    let settings = [vec![0], frame_header(SETTINGS, 1 << 40)].concat();
    control.write_all(&settings).await.unwrap();
    let error = in_time(quic.closed()).await;
    assert_eq!(closed(error), "closed H3_EXCESSIVE_LOAD");
}

#[tokio::test]
async fn a_control_stream_must_start_with_settings_and_come_once() {
    let site = Http3Site::start().await;
    let settings = [vec![0], frame(SETTINGS, b"")].concat();
    for (streams, expected) in [
        (
            vec![[vec![0], frame(0xd, b"\0")].concat()],
            "H3_MISSING_SETTINGS",
        ),
        (
            vec![settings.clone(), settings.clone()],
            "H3_STREAM_CREATION_ERROR",
        ),
        (
            vec![[settings, frame(DATA, b"a")].concat()],
            "H3_FRAME_UNEXPECTED",
        ),
        (vec![vec![1]], "H3_STREAM_CREATION_ERROR"),
    ] {
        let quic = site.quic().await;
        let mut open = Vec::new();
        for bytes in streams {
            let mut stream = quic.open_uni().await.unwrap();
            stream.write_all(&bytes).await.unwrap();
            open.push(stream);
        }
        assert_eq!(
            closed(in_time(quic.closed()).await),
            format!("closed {expected}")
        );
    }
}

#[tokio::test]
async fn a_head_that_never_ends_costs_its_client_the_connection() {
    let fields = format!("{HTTP3}, timeouts: {{requestHeaders: 2s}}");
    let site = Http3Site::with(ProxyBuilder::new(), &fields, "").await;
    let quic = site.quic().await;
    let (_request, response) = begin(&quic, &frame_header(HEADERS, 100)).await;
    assert_eq!(outcome(response).await, "reset H3_REQUEST_INCOMPLETE");
    assert_eq!(closed(in_time(quic.closed()).await), "closed H3_NO_ERROR");
}

#[tokio::test]
async fn a_client_that_cancels_stream_after_stream_is_disconnected() {
    let site = Http3Site::start().await;
    let quic = site.quic().await;
    let flood = async {
        while let Ok((mut request, mut response)) = quic.open_bi().await {
            _ = request.write_all(&head("GET", "/hold", &[])).await;
            _ = request.finish();
            _ = response.stop(0x10c_u32.into());
        }
    };
    in_time(flood).await;
    assert_eq!(closed(quic.closed().await), "closed H3_EXCESSIVE_LOAD");
    assert_eq!(site.client().await.get("/").await, "200 app");
}

#[tokio::test]
async fn an_upload_that_its_backend_does_not_read_holds_up_no_other_request() {
    let hung = RawBackend::start().await;
    let rules =
        "rules: [{matches: [{path: {value: /hung}}], backendRefs: [{name: hung, port: 80}]}]";
    let more = http_route("hung", rules) + &service("hung", &[hung.address]);
    let site = Http3Site::with(ProxyBuilder::new(), HTTP3, &more).await;
    let mut client = site.client().await;
    let taken = Arc::new(AtomicUsize::new(0));
    let counter = taken.clone();
    let pieces = stream::repeat_with(move || {
        counter.fetch_add(1, Ordering::Relaxed);
        Frame::data(vec![0; 1 << 16].into())
    });
    let _stalled = client
        .begin(ask("POST", "/hung").body(streamed(pieces)))
        .await;

    // The upload has stalled once it gains nothing while fifty other requests are served.
    eventually(async || {
        let before = taken.load(Ordering::Relaxed);
        for _ in 0..50 {
            assert_eq!(client.get("/").await, "200 app");
        }
        before > 8 && taken.load(Ordering::Relaxed) == before
    })
    .await;
    assert!(taken.load(Ordering::Relaxed) << 16 < 32 << 20);
}

#[tokio::test]
async fn downloads_that_nobody_reads_stay_within_the_memory_limit() {
    let builder = ProxyBuilder::with_flags(&["--memory-limit=128"]);
    let site = Http3Site::with(builder, HTTP3, "").await;
    let mut bystander = site.client().await;
    let abusers = join_all((0..12).map(async |_| {
        let endpoint = site.ca.tls_client().quic_endpoint();
        let socket = std::net::UdpSocket::bind("127.0.0.2:0").unwrap();
        endpoint.rebind(socket).unwrap();
        let connecting = endpoint.connect(site.proxy.at(TLS), "example.com");
        let quic = in_time(connecting.unwrap()).await.unwrap();
        let mut streams = Vec::new();
        while streams.len() < 40
            && let Ok((mut request, response)) = quic.open_bi().await
        {
            _ = request
                .write_all(&head("GET", "/zeros/100000000", &[]))
                .await;
            _ = request.finish();
            streams.push(response);
        }
        streams
    }))
    .await;

    site.proxy.logged(&["overloaded", "127.0.0.2"]).await;
    assert_eq!(bystander.get("/").await, "200 app");
    site.proxy.assert_peak_memory_below(192);
    drop(abusers);
}

#[tokio::test]
async fn handshakes_that_are_never_finished_make_new_clients_prove_their_address() {
    const RETRY: u8 = 0b1011_0000;
    let site = Http3Site::start().await;
    // It passes first packets on, and no answer back, as if their address were forged.
    let relay = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let endpoint = site.ca.tls_client().quic_endpoint();
    let _forged: Vec<_> = (0..100)
        .map(|_| endpoint.connect(relay.local_addr().unwrap(), "example.com"))
        .collect();
    let proxy = site.proxy.at(TLS);
    let mut packet = vec![0; 2048];
    in_time(async {
        loop {
            let (length, sender) = relay.recv_from(&mut packet).await.unwrap();
            if sender != proxy {
                relay.send_to(&packet[..length], proxy).await.unwrap();
            } else if packet[0] & RETRY == RETRY {
                break;
            }
        }
    })
    .await;

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        random.fill(&mut packet);
        let garbage = &packet[..random.usize(..1400)];
        relay.send_to(garbage, proxy).await.unwrap();
    }
    assert_eq!(site.client().await.get("/").await, "200 app");
}
