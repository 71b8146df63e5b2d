"""What is compared: the workloads, the features that every proxy has for them, and Propylon's targets."""

from dataclasses import dataclass, replace

from load import GZIP, HTTP2, LARGE, SMALL, Workload

FASTEST = ("nginx", "HAProxy")


@dataclass(frozen=True)
class Contest:
    workload: Workload
    # Propylon should take at most `limit` times the CPU of the best of these peers.
    against: tuple[str, ...] = FASTEST
    limit: float = 0.95


@dataclass(frozen=True)
class Setup:
    # Each is a folder of conf/features.
    features: tuple[str, ...]
    peers: tuple[str, ...]
    contests: tuple[Contest, ...]


STREAMS = Workload("", "tls", 12_800, connections=8, flags=("--streams=8",))
PLAIN = (
    Contest(SMALL),
    Contest(Workload("HTTPS, kept alive", "tls", 32_000)),
    Contest(HTTP2),
    Contest(Workload("16 KiB POST", "plain", 20_000, post=True)),
    Contest(Workload("16 KiB POST, TLS", "tls", 16_000, post=True)),
    Contest(LARGE),
    Contest(replace(LARGE, name="1 MiB response, TLS", port="tls", requests=800)),
    Contest(Workload("New TLS connection", "tls", 1280, connections=16, flags=("--h1", "--header=connection: close")), limit=1.0),
    Contest(replace(LARGE, name="TCP, 1 MiB", port="tcp"), limit=1.1),
)
STREAMING = (
    Contest(replace(STREAMS, name="gRPC, unary", protocol="grpc-unary"), ("HAProxy",), 1.0),
    Contest(replace(STREAMS, name="gRPC, streamed messages", protocol="grpc-stream", requests=64_000), ("HAProxy",), 1.0),
    Contest(Workload("WebSocket messages", "plain", 32_000, flags=(), path="/socket", protocol="websocket"), ("nginx",), 1.0),
)
SETUPS = [
    Setup((), (*FASTEST, "Envoy", "Traefik"), PLAIN),
    Setup(("log",), (*FASTEST, "Envoy"), (Contest(replace(SMALL, name="JSON access log"), ("nginx",), 1.0),)),
    Setup(("log", "policies"), (*FASTEST, "Envoy"), (Contest(replace(HTTP2, name="Production mix"), ("nginx",), 0.9),)),
    Setup(("streams",), (*FASTEST, "Envoy"), STREAMING),
    # Debian's HAProxy compresses with libslz, which has no levels.
    Setup(("gzip",), ("nginx", "Envoy"), (Contest(GZIP, ("nginx",), 1.0),)),
    Setup(("http3",), ("Envoy", "Caddy"), (Contest(replace(STREAMS, name="HTTP/3", protocol="http3"), ("Envoy", "Caddy"), 0.5),)),
]
