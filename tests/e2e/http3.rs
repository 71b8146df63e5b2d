//! HTTP/3: requests, TLS, `Alt-Svc`, and changes.

use std::net::UdpSocket;

use futures::stream;
use http::{HeaderMap, Version};
use hyper::body::Frame;
use serde_json::Value;

use crate::harness::*;

async fn alt_svc(site: &Http3Site, version: Version, url: &str) -> String {
    let tls = site.ca.tls_client();
    let mut client = tls.client(&site.proxy, "example.com", version).await;
    client.get(url).await.header("alt-svc")
}

#[tokio::test]
async fn a_request_takes_the_same_way_as_over_tcp() {
    let fields = format!("{HTTP3}, accessLog: {{}}");
    let rules =
        "rules: [{matches: [{path: {value: /admin}}], backendRefs: [{name: app, port: 80}]}]";
    let shut = attach(
        "AccessPolicy",
        "shut",
        "HTTPRoute admin",
        "clientIPs: {allow: []}",
    );
    let more = http_route("admin", rules) + &shut;
    let mut site = Http3Site::with(ProxyBuilder::new(), &fields, &more).await;
    let log = site.proxy.access_log();
    let mut client = site.client().await;

    let request = get("/a/../b?c")
        .header("x-forwarded-for", "10.0.0.1")
        .header("cookie", "a=1")
        .header("cookie", "b=2");
    assert_eq!(client.send(request).await, "200 app");
    let seen = site.app.last();
    assert_eq!(seen.target, "/b?c");
    for (name, value) in [
        ("host", "example.com"),
        ("cookie", "a=1; b=2"),
        ("x-forwarded-for", "127.0.0.1"),
        ("x-forwarded-proto", "https"),
        ("transfer-encoding", ""),
    ] {
        assert_eq!(seen.header(name), value, "{name}");
    }
    assert_eq!(client.get("/%61dmin").await.status, 403);
    assert_eq!(client.send(ask("HEAD", "/")).await, "200");

    eventually(async || !log.lock().unwrap().is_empty()).await;
    let line: Value = serde_json::from_str(&log.lock().unwrap()[0]).unwrap();
    assert_eq!(line["protocol"], "HTTP/3.0");
}

#[tokio::test]
async fn bodies_larger_than_every_window_pass_both_ways_at_once() {
    let site = Http3Site::start().await;
    let client = site.client().await;
    let body: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(5 << 20)
        .collect();
    let echo = async || client.clone().send(post("/echo", body.clone())).await;
    for reply in <[_; 2]>::from(tokio::join!(echo(), echo())) {
        assert!(reply.body == body, "{} bytes came", reply.body.len());
    }
}

#[tokio::test]
async fn a_grpc_call_has_its_trailers_in_both_directions() {
    let echo = Backend::start("echo").await;
    let rules =
        "rules: [{matches: [{path: {value: /rpc}}], backendRefs: [{name: echo, port: 80}]}]";
    let more = http_route("echo", rules) + &h2c_service("echo", &[echo.address]);
    let site = Http3Site::with(ProxyBuilder::new(), HTTP3, &more).await;
    let mut client = site.client().await;

    let call = post("/rpc/Say", "message")
        .header("content-type", "application/grpc")
        .header("x-status", "5");
    let reply = client.send(call).await;
    assert_eq!(reply, "200 message");
    assert_eq!(reply.trailers["grpc-status"], "5");

    let trailers = HeaderMap::from_iter([("x-sum".parse().unwrap(), 7.into())]);
    let frames = [Frame::data("a".into()), Frame::trailers(trailers.clone())];
    let request = ask("POST", "/rpc/echo").body(streamed(stream::iter(frames)));
    assert_eq!(client.send(request).await.trailers, trailers);
}

#[tokio::test]
async fn a_response_that_breaks_off_never_looks_whole() {
    let raw = RawBackend::start().await;
    let site = Http3Site::start().await;
    let base = site.base.replace(&site.app.service(), &raw.service());
    let policy = on_gateway("GatewayPolicy", HTTP3);
    site.proxy.apply(&[&base, &policy]).await;
    let mut client = site.client().await;

    let response = client.begin(get("/")).await.unwrap();
    let mut server = raw.accept_speaker().await;
    server.head().await;
    server
        .send("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n")
        .await;
    drop(server);
    assert!(response.read().await.is_err());
}

#[tokio::test]
async fn the_server_name_chooses_the_listener_with_its_certificate_and_its_clients() {
    let (ca, other_ca, clients) = (Ca::new(), Ca::new(), Ca::new());
    let app = Backend::start("app").await;
    let listener = |name| {
        format!(
            "{{name: {name}, port: 18443, protocol: HTTPS, hostname: {name}.test,
            tls: {{certificateRefs: [{{name: {name}}}]}}}}"
        )
    };
    let mutual = "clientCertificate: {caCertificateRefs: [{kind: ConfigMap, name: clients}]}";
    let proxy = Proxy::serve(&[
        &gateway(&[&listener("a"), &listener("b"), &listener("old")]),
        &on_gateway("GatewayPolicy", HTTP3),
        &attach(
            "GatewayPolicy",
            "old",
            "Gateway gateway old",
            "tls: {maxVersion: '1.2'}",
        ),
        &attach("AccessPolicy", "mutual", "Gateway gateway b", mutual),
        &clients.config_map("clients"),
        &ca.issue(&["a.test"]).secret("a"),
        &ca.issue(&["old.test"]).secret("old"),
        &other_ca.issue(&["b.test"]).secret("b"),
        &http_route("app", &all_to("app")),
        &app.service(),
    ])
    .await;
    let connect =
        async |tls: TlsClient, name| Http3Client::connect(&tls, proxy.at(TLS), name).await;

    let mut client = connect(ca.tls_client(), "a.test").await.unwrap();
    assert_eq!(client.get("a.test/").await, "200 app");
    assert_eq!(client.get("b.test/").await.status, 421);

    let mut stranger = connect(other_ca.tls_client(), "b.test").await.unwrap();
    assert_eq!(stranger.get("b.test/").await.status, 403);
    let identity = clients.issue(&["ann"]);
    let member = connect(other_ca.tls_client_as(Some(&identity)), "b.test").await;
    assert_eq!(member.unwrap().get("b.test/").await, "200 app");

    for (name, cause) in [("c.test", "no_route"), ("old.test", "protocol_version")] {
        assert!(connect(ca.tls_client(), name).await.is_err(), "{name}");
        let label = format!("\"{cause}\"");
        let metric = "propylon_tls_handshake_failures_total";
        eventually(async || proxy.metric(metric, &[&label]).await == 1).await;
    }
    let mut old = ca
        .tls_client()
        .client(&proxy, "old.test", Version::HTTP_2)
        .await;
    assert_eq!(old.get("old.test/").await.header("alt-svc"), "");
}

#[tokio::test]
async fn alt_svc_has_the_port_that_the_client_sees() {
    let site = Http3Site::start().await;
    for version in VERSIONS {
        assert_eq!(alt_svc(&site, version, "/").await, r#"h3=":443"; ma=86400"#);
        let on_node_port = alt_svc(&site, version, "example.com:30443/").await;
        assert_eq!(on_node_port, r#"h3=":30443"; ma=86400"#);
    }
    let mut client = site.client().await;
    let own = client
        .send(get("/").header("x-reply", "alt-svc=clear"))
        .await;
    assert_eq!(own.header("alt-svc"), "clear");

    let policy = on_gateway(
        "GatewayPolicy",
        "http3: {enabled: true, advertisedPort: 8443}",
    );
    site.proxy.apply(&[&site.base, &policy]).await;
    let reply = client.get("example.com:30443/").await;
    assert_eq!(reply.header("alt-svc"), r#"h3=":8443"; ma=86400"#);
}

#[tokio::test]
async fn alt_svc_is_sent_only_while_the_udp_port_serves() {
    let site = Http3Site::with(ProxyBuilder::new(), "http3: {enabled: false}", "").await;
    assert_eq!(alt_svc(&site, Version::HTTP_2, "/").await, "");

    let squatter = UdpSocket::bind(site.proxy.at(TLS)).unwrap();
    let policy = on_gateway("GatewayPolicy", HTTP3);
    site.proxy.apply(&[&site.base, &policy]).await;
    site.proxy.logged(&["cannot listen on", "18443/udp"]).await;
    assert_eq!(alt_svc(&site, Version::HTTP_2, "/").await, "");

    drop(squatter);
    eventually(async || !alt_svc(&site, Version::HTTP_2, "/").await.is_empty()).await;
    assert_eq!(site.client().await.get("/").await, "200 app");
}

#[tokio::test]
async fn a_request_outlives_http3_being_turned_off_and_on_again() {
    let site = Http3Site::start().await;
    let mut client = site.client().await;
    let held = client.begin(get("/hold")).await.unwrap();
    site.app.has_seen(1).await;

    site.proxy.apply(&[&site.base]).await;
    assert_eq!(alt_svc(&site, Version::HTTP_2, "/").await, "");
    eventually(async || client.try_send(get("/")).await.is_err()).await;
    let policy = on_gateway("GatewayPolicy", HTTP3);
    site.proxy.apply(&[&site.base, &policy]).await;
    assert_eq!(site.client().await.get("/").await, "200 app");

    site.app.release();
    assert_eq!(held.read().await.unwrap(), "200 app");
    in_time(client.quic.closed()).await;
}

#[tokio::test]
async fn a_port_that_cannot_have_http3_serves_tcp_and_its_policy_says_why() {
    let proxied = "clientAddress: {proxyProtocol: Optional, trustedProxies: [10.0.0.0/8]}";
    let site = Http3Site::with(ProxyBuilder::new(), &format!("{HTTP3}, {proxied}"), "").await;
    assert_eq!(alt_svc(&site, Version::HTTP_2, "/").await, "");
    UdpSocket::bind(site.proxy.at(TLS)).unwrap();

    let policy = on_gateway("GatewayPolicy", &format!("{HTTP3}, {proxied}"));
    let said = ["http3.enabled", "port 18443 uses the PROXY protocol"];
    Folder::of(&[&site.base, &policy])
        .run("check -f in")
        .says(1, &said);

    let both = gateway(&[HTTPS_LISTENER, "{name: udp, port: 18443, protocol: UDP}"]);
    let base = site.base.replace(&gateway(&[HTTPS_LISTENER]), &both);
    Folder::of(&[&base, &on_gateway("GatewayPolicy", HTTP3)])
        .run("check -f in")
        .says(1, &["port 18443 has a UDP listener too"]);
}

#[tokio::test]
async fn a_connection_survives_its_clients_moves_and_keeps_the_address_that_it_proved() {
    let mut builder = ProxyBuilder::new();
    builder.threads = 4;
    let site = Http3Site::with(builder, HTTP3, "").await;
    for _connection in 0..4 {
        let mut client = site.client().await;
        for _move in 0..4 {
            assert_eq!(client.get("/").await, "200 app");
            let elsewhere = UdpSocket::bind((fresh_ip(), 0)).unwrap();
            client.endpoint.rebind(elsewhere).unwrap();
        }
        assert_eq!(site.app.last().header("x-forwarded-for"), "127.0.0.1");
    }
}

#[tokio::test]
async fn a_session_is_resumed_without_early_data() {
    let site = Http3Site::start().await;
    let mut tls = site.ca.tls_client();
    tls.0.resumption = rustls::client::Resumption::in_memory_sessions(256);
    tls.0.enable_early_data = true;
    let first = Http3Client::connect(&tls, site.proxy.at(TLS), "example.com").await;
    assert_eq!(first.unwrap().get("/").await, "200 app");

    // Only a client that resumes can do without the new certificate's CA.
    let certificate = Ca::new().issue(&["example.com"]).secret("cert");
    let base = [&gateway(&[HTTPS_LISTENER]), &*certificate].concat();
    let policy = on_gateway("GatewayPolicy", HTTP3);
    site.proxy.apply(&[&base, &policy]).await;
    let endpoint = tls.quic_endpoint();
    let connecting = endpoint.connect(site.proxy.at(TLS), "example.com").unwrap();
    let Err(connecting) = connecting.into_0rtt() else {
        panic!("the ticket allows early data");
    };
    in_time(connecting).await.unwrap();
}

#[tokio::test]
async fn quic_and_tcp_share_a_clients_limit() {
    let fields = format!("{HTTP3}, limits: {{connectionsPerClient: 2}}");
    let site = Http3Site::with(ProxyBuilder::new(), &fields, "").await;
    let tls = site.ca.tls_client();
    let mut over_tcp = tls
        .client(&site.proxy, "example.com", Version::HTTP_2)
        .await;
    assert_eq!(over_tcp.get("/").await, "200 app");
    let mut over_quic = site.client().await;
    assert_eq!(over_quic.get("/").await, "200 app");

    in_time(site.quic().await.closed()).await;
    assert_eq!(over_quic.get("/").await, "200 app");
}

#[tokio::test]
async fn an_idle_connection_is_closed_in_good_order() {
    let fields = format!("{HTTP3}, timeouts: {{idleConnection: 100ms}}");
    let site = Http3Site::with(ProxyBuilder::new(), &fields, "").await;
    site.client().await.is_closed_in_good_order().await;
}
