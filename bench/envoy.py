"""Envoy's config. Its features go in several places each, which a template cannot do."""

from collections.abc import Collection, Mapping
from typing import Any

Json = dict[str, Any]

LOG_FIELDS = {
    "time": "%START_TIME%",
    "gateway": "default/bench",
    "client": "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%",
    "scheme": "%REQ(:SCHEME)%",
    "port": "%DOWNSTREAM_LOCAL_PORT%",
    "method": "%REQ(:METHOD)%",
    "host": "%REQ(:AUTHORITY)%",
    "path": "%PATH(NQ)%",
    "protocol": "%PROTOCOL%",
    "status": "%RESPONSE_CODE%",
    "request_bytes": "%BYTES_RECEIVED%",
    "bytes": "%BYTES_SENT%",
    "route": "%ROUTE_NAME%",
    "backend": "%UPSTREAM_CLUSTER%",
    "endpoint": "%UPSTREAM_HOST%",
    "backend_status": "%RESP(:STATUS)%",
    "backend_duration_ms": "%RESPONSE_DURATION%",
    "request_id": "%REQ(X-REQUEST-ID)%",
    "user_agent": "%REQ(USER-AGENT)%",
    "duration_ms": "%DURATION%",
}


def typed(kind: str, **fields: object) -> Json:
    return {"@type": f"type.googleapis.com/envoy.extensions.{kind}", **fields}


def extension(kind: str, **fields: object) -> Json:
    return {"name": kind, "typed_config": typed(kind, **fields)}


def address(port: int, protocol: str = "TCP") -> Json:
    return {"socket_address": {"address": "127.0.0.1", "port_value": port, "protocol": protocol}}


def set_headers(values: Mapping[str, str]) -> list[Json]:
    return [{"header": {"key": name, "value": value}, "append_action": "OVERWRITE_IF_EXISTS_OR_ADD"} for name, value in values.items()]


def cluster(name: str, port: int) -> Json:
    endpoints = [{"lb_endpoints": [{"endpoint": {"address": address(port)}}]}]
    made: Json = {"name": name, "load_assignment": {"cluster_name": name, "endpoints": endpoints}}
    if name == "grpc_backend":
        kind = "upstreams.http.v3.HttpProtocolOptions"
        options = typed(kind, explicit_http_config={"http2_protocol_options": {}})
        made["typed_extension_protocol_options"] = {f"envoy.extensions.{kind}": options}
    return made


def virtual_host(features: Collection[str]) -> Json:
    paths = {"/shop/": "backend", "/bench.Echo/": "grpc_backend", "/socket": "socket_backend"}
    routes = [{"name": name, "match": {"prefix": path}, "route": {"cluster": name, "timeout": "0s"}} for path, name in paths.items()]
    # Envoy sets the other forwarding headers itself. Its own X-Forwarded-For would not name a client on loopback.
    client = "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
    request_headers = {"x-forwarded-for": client, "x-real-ip": client, "x-forwarded-host": "%REQ(:AUTHORITY)%"}
    host: Json = {"name": "shop", "domains": ["shop.example.com"], "routes": routes}
    if "policies" in features:
        request_headers["x-tenant"] = "shop"
        response_headers = {"strict-transport-security": "max-age=31536000", "x-content-type-options": "nosniff"}
        host |= {"response_headers_to_add": set_headers(response_headers), "response_headers_to_remove": ["x-powered-by"]}
    return host | {"request_headers_to_add": set_headers(request_headers)}


def http_filters(features: Collection[str]) -> list[Json]:
    filters = []
    if "policies" in features:
        always = {"default_value": {"numerator": 100}}
        bucket = {"max_tokens": 1_000_000, "tokens_per_fill": 1_000_000, "fill_interval": "1s"}
        limit = extension(
            "filters.http.local_ratelimit.v3.LocalRateLimit",
            stat_prefix="clients",
            filter_enabled=always,
            filter_enforced=always,
            token_bucket=bucket,
            always_consume_default_token_bucket=False,
            rate_limits=[{"actions": [{"remote_address": {}}]}],
            descriptors=[{"entries": [{"key": "remote_address"}], "token_bucket": bucket}],
        )
        filters.append(limit)
    if "gzip" in features:
        gzip = extension("compression.gzip.compressor.v3.Gzip", compression_level="COMPRESSION_LEVEL_4", window_bits=15, memory_level=8)
        filters.append(extension("filters.http.compressor.v3.Compressor", compressor_library=gzip))
    return [*filters, extension("filters.http.router.v3.Router")]


def connection_manager(features: Collection[str], codec: str) -> Json:
    log = extension("access_loggers.stream.v3.StdoutAccessLog", log_format={"json_format": LOG_FIELDS})
    return extension(
        "filters.network.http_connection_manager.v3.HttpConnectionManager",
        stat_prefix="http",
        codec_type=codec,
        use_remote_address=True,
        skip_xff_append=True,
        append_x_forwarded_port=True,
        normalize_path=True,
        upgrade_configs=[{"upgrade_type": "websocket"}],
        access_log=[log] if "log" in features else [],
        route_config={"ignore_port_in_host_matching": True, "virtual_hosts": [virtual_host(features)]},
        http_filters=http_filters(features),
    )


def config(work: str, ports: Mapping[str, int], backends: Mapping[str, int], features: Collection[str]) -> Json:
    certificate = {"certificate_chain": {"filename": f"{work}/tls.crt"}, "private_key": {"filename": f"{work}/tls.key"}}
    context = {"tls_certificates": [certificate]}
    tls = extension("transport_sockets.tls.v3.DownstreamTlsContext", common_tls_context=context | {"alpn_protocols": ["h2", "http/1.1"]})
    http = {"filters": [connection_manager(features, "AUTO")]}
    tcp = extension("filters.network.tcp_proxy.v3.TcpProxy", stat_prefix="tcp", cluster="raw_backend")
    listeners: list[Json] = [
        {"address": address(ports["plain"]), "filter_chains": [http]},
        {"address": address(ports["tls"]), "filter_chains": [http | {"transport_socket": tls}]},
        {"address": address(ports["tcp"]), "filter_chains": [{"filters": [tcp]}]},
    ]
    if "http3" in features:
        quic = extension("transport_sockets.quic.v3.QuicDownstreamTransport", downstream_tls_context={"common_tls_context": context})
        chain = {"filters": [connection_manager(features, "HTTP3")], "transport_socket": quic}
        udp = {"quic_options": {}, "downstream_socket_config": {"prefer_gro": True}}
        listeners.append({"address": address(ports["tls"], "UDP"), "udp_listener_config": udp, "filter_chains": [chain]})
    return {"static_resources": {"listeners": listeners, "clusters": [cluster(name, port) for name, port in backends.items()]}}
