//! HTTP/3 and UDP while the proxy stops.

use std::time::{Duration, Instant};

use crate::harness::*;

/// The frame's type and length, and the highest ID that a request's stream can have.
const GOAWAY: &[u8] = b"\x07\x08\xff\xff\xff\xff\xff\xff\xff\xfc";

/// Stops the proxy, and returns once it has asked this client to leave.
async fn begin_drain(site: &Http3Site, client: &mut Http3Client) {
    site.proxy.terminate();
    eventually(async || client.try_send(get("/")).await.is_err()).await;
}

#[tokio::test]
async fn a_drain_finishes_what_has_begun_and_keeps_the_pods_flows_until_then() {
    let mut site = Http3Site::start().await;
    let mut client = site.client().await;
    let held = client.begin(get("/hold")).await.unwrap();
    let unread = client.begin(get("/zeros/4000000")).await.unwrap();
    site.app.has_seen(2).await;

    begin_drain(&site, &mut client).await;
    assert_eq!(site.proxy.admin("/readyz").await.status, 503);
    assert_eq!(site.proxy.admin("/readyz?serving").await.status, 200);

    site.app.release();
    assert_eq!(held.read().await.unwrap(), "200 app");
    assert_eq!(unread.read().await.unwrap().body.len(), 4_000_000);
    assert!(site.proxy.exit().await.success());
}

#[tokio::test]
async fn the_pods_flows_are_kept_during_the_delay_even_without_a_connection() {
    let mut builder = ProxyBuilder::new();
    builder.drain_delay = "10m";
    let site = Http3Site::with(builder, HTTP3, "").await;

    site.proxy.terminate();
    eventually(async || site.proxy.admin("/readyz").await.status == 503).await;
    assert_eq!(site.proxy.admin("/readyz?serving").await.status, 200);
    assert_eq!(site.client().await.get("/").await, "200 app");
}

#[tokio::test]
async fn the_pods_flows_are_given_up_when_only_tcp_is_left() {
    let site = Http3Site::start().await;
    let tls = site.ca.tls_client();
    let mut over_tcp = tls
        .client(&site.proxy, "example.com", http::Version::HTTP_2)
        .await;
    let held = tokio::spawn(async move { over_tcp.get("/hold").await });
    site.app.has_seen(1).await;

    begin_drain(&site, &mut site.client().await).await;
    eventually(async || site.proxy.admin("/readyz?serving").await.status == 503).await;
    site.app.release();
    assert_eq!(held.await.unwrap(), "200 app");
}

#[tokio::test]
async fn a_new_client_is_served_while_a_long_request_keeps_the_pods_flows() {
    let mut builder = ProxyBuilder::new();
    builder.drain_timeout = "10m";
    let mut site = Http3Site::with(builder, HTTP3, "").await;
    let mut early = site.client().await;
    let held = early.begin(get("/hold")).await.unwrap();
    site.app.has_seen(1).await;
    begin_drain(&site, &mut early).await;

    let mut late = site.client().await;
    assert_eq!(late.get("/").await, "200 app");

    site.app.release();
    assert_eq!(held.read().await.unwrap(), "200 app");
    late.is_closed_in_good_order().await;
    assert!(site.proxy.exit().await.success());
}

#[tokio::test]
async fn a_late_clients_long_request_keeps_the_port_open_in_its_turn() {
    let mut builder = ProxyBuilder::new();
    builder.drain_timeout = "10m";
    let mut site = Http3Site::with(builder, HTTP3, "").await;
    let mut early = site.client().await;
    let unread = early.begin(get("/zeros/40000000")).await.unwrap();
    site.app.has_seen(1).await;
    begin_drain(&site, &mut early).await;

    let mut late = site.client().await;
    let held = late.begin(get("/hold")).await.unwrap();
    assert_eq!(unread.read().await.unwrap().body.len(), 40_000_000);
    eventually(async || late.try_send(get("/")).await.is_err()).await;
    assert_eq!(site.client().await.get("/").await, "200 app");

    site.app.release();
    assert_eq!(held.read().await.unwrap(), "200 app");
    assert!(site.proxy.exit().await.success());
}

#[tokio::test]
async fn a_client_that_has_just_connected_has_a_second_for_its_first_request() {
    let site = Http3Site::start().await;
    let began = Instant::now();
    let quic = site.quic().await;
    site.proxy.terminate();

    let mut control = in_time(quic.accept_uni()).await.unwrap();
    let mut received = Vec::new();
    while !received.ends_with(GOAWAY) {
        let chunk = in_time(control.read_chunk(usize::MAX, true)).await;
        received.extend(chunk.unwrap().unwrap().bytes);
    }
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_client_is_told_when_the_drain_times_out() {
    let mut builder = ProxyBuilder::new();
    builder.drain_timeout = "100ms";
    let mut site = Http3Site::with(builder, HTTP3, "").await;
    let mut client = site.client().await;
    let _held = client.begin(get("/hold")).await.unwrap();
    site.app.has_seen(1).await;

    site.proxy.terminate();
    client.is_closed_in_good_order().await;
    assert!(site.proxy.exit().await.success());
}

/// Returns a proxy that has HTTP/3, and a UDP listener whose backend echoes.
async fn site_with_udp(builder: ProxyBuilder) -> Http3Site {
    let site = Http3Site::with(builder, HTTP3, "").await;
    let echo = udp_backend(|datagram, _| datagram.into()).await;
    let listeners = gateway(&[HTTPS_LISTENER, UDP_LISTENER]);
    let manifests = [
        &site.base.replace(&gateway(&[HTTPS_LISTENER]), &listeners),
        &*on_gateway("GatewayPolicy", HTTP3),
        &route_on("udp", "UDPRoute", "echo", &all_to("echo")),
        &service_with("echo", "protocol: UDP", &[echo]),
    ];
    site.proxy.apply(&manifests).await;
    site
}

#[tokio::test]
async fn a_udp_listener_serves_while_a_long_request_keeps_the_pods_flows() {
    let mut site = site_with_udp(ProxyBuilder::new()).await;
    let mut client = site.client().await;
    let held = client.begin(get("/hold")).await.unwrap();
    site.app.has_seen(1).await;
    begin_drain(&site, &mut client).await;

    assert_eq!(exchange(&udp_client(&site.proxy).await, b"?").await, b"?");

    site.app.release();
    assert_eq!(held.read().await.unwrap(), "200 app");
    assert!(site.proxy.exit().await.success());
}

#[tokio::test]
async fn a_udp_listener_outlasts_the_delay_while_its_flows_move() {
    let mut builder = ProxyBuilder::new();
    builder.drain_delay = "500ms";
    let mut site = site_with_udp(builder).await;

    let began = Instant::now();
    site.proxy.terminate();
    assert!(site.proxy.exit().await.success());
    assert!(began.elapsed() >= Duration::from_secs(1));
}
