//! The idle timeouts, at their real lengths.

use std::time::Duration;

use http::Version;
use tokio::net::UdpSocket;
use tokio::time::{Instant, sleep_until};

use crate::harness::*;

/// Checks that `end` does not come before so many seconds, and does come soon after.
async fn ends_after<T>(seconds: u64, started: Instant, end: impl Future<Output = T>) -> T {
    sleep_until(started + Duration::from_secs(seconds - 10)).await;
    let outcome = in_time(end).await;
    assert!(started.elapsed() >= Duration::from_secs(seconds), "it ended before {seconds} s");
    outcome
}

#[tokio::test]
#[ignore = "takes five minutes"]
async fn what_is_idle_is_closed_and_what_is_in_use_is_not() {
    let (app, udp_app) = (Backend::start("app").await, UdpSocket::bind(fresh_address()).await.unwrap());
    let proxy = Proxy::serve(&[
        &gateway(&[HTTP_LISTENER, "{name: udp, port: 18500, protocol: UDP}"]),
        &route_on("http", "HTTPRoute", "app", &all_to("app")),
        &route_on("udp", "UDPRoute", "udp", &all_to("udp")),
        &app.service(),
        &service_with("udp", "protocol: UDP", &[udp_app.local_addr().unwrap()]),
    ])
    .await;
    let started = Instant::now();
    let mut busy = proxy.client(Version::HTTP_11).await.converse("/echo").await;
    let silent = proxy.client(Version::HTTP_2).await.converse("/echo").await;
    let (mut kept_alive, mut unanswered) = (proxy.raw(HTTP).await, proxy.raw(HTTP).await);
    assert_eq!(kept_alive.send("GET / HTTP/1.1\r\nHost: a\r\n\r\n").await.reply().await, "200 app");
    unanswered.send("GET /hold HTTP/1.1\r\nHost: a\r\n\r\n").await;
    let mut unfinished = proxy.raw_http2().await;
    unfinished.send(frame(HEADERS, 0, 1, &request_block("GET", "/", &[]))).await;
    UdpSocket::bind((fresh_ip(), 0)).await.unwrap().send_to(b"x", proxy.at(OTHER)).await.unwrap();
    let (_, session) = in_time(udp_app.recv_from(&mut [0])).await.unwrap();

    // A session's port is free again once it has ended.
    ends_after(30, started, eventually(async || UdpSocket::bind(session).await.is_ok())).await;
    assert_eq!(ends_after(75, started, kept_alive.rest()).await, "");
    ends_after(85, started, unfinished.rest()).await;
    sleep_until(started + Duration::from_mins(3)).await;
    assert!(busy.is_alive().await);
    let ends = tokio::join!(
        ends_after(300, started, silent.ends_in_error()),
        ends_after(300, started, unanswered.reply())
    );
    assert_eq!(ends, (true, "504 idle_timeout".into()));
    assert!(busy.is_alive().await);
}
