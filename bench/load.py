"""Workloads, sent by h2load. A run with one wrong response is an error."""

import re
import subprocess
from dataclasses import dataclass

from rig import HOST, LARGE_SIZE, LOAD_CORE, SMALL_BODY, Rig, Server

BROWSER = [
    "user-agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    "accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "accept-encoding: gzip, deflate, br, zstd",
    "accept-language: en-GB,en;q=0.9",
    "cookie: session=5f4dcc3b5aa765d61d8327deb882cf99; theme=dark; consent=yes",
    f"referer: https://{HOST}/shop/",
    'sec-ch-ua: "Chromium";v="140", "Not=A?Brand";v="24"',
    "sec-fetch-dest: document",
    "sec-fetch-mode: navigate",
    "sec-fetch-site: same-origin",
    "upgrade-insecure-requests: 1",
]


@dataclass(frozen=True)
class Workload:
    name: str
    port: str
    requests: int
    # The most CPU that Propylon should take, against the better of nginx and HAProxy.
    limit: float
    connections: int = 64
    flags: tuple[str, ...] = ("--h1",)
    post: bool = False
    large: bool = False
    path: str = "/shop/cart/items?page=2"


SMALL = Workload("HTTP/1.1", "plain", 40_000, 1.25)
WORKLOADS = [
    SMALL,
    Workload("HTTPS, kept alive", "tls", 32_000, 1.2),
    Workload("HTTP/2 in", "tls", 40_000, 1.2, connections=8, flags=("--max-concurrent-streams=8",)),
    Workload("16 KiB POST", "plain", 20_000, 1.2, post=True),
    Workload("16 KiB POST, TLS", "tls", 16_000, 1.2, post=True),
    Workload("1 MiB response", "plain", 1600, 1.2, connections=8, large=True),
    Workload("1 MiB response, TLS", "tls", 800, 1.2, connections=8, large=True),
    Workload("New TLS connection", "tls", 1280, 1.0, connections=16, flags=("--h1", "--header=connection: close")),
    Workload("TCP, 1 MiB", "tcp", 1600, 1.1, connections=8, large=True),
]


@dataclass(frozen=True)
class Sample:
    cpu_us: float
    per_second: float
    p99_ms: float


def send(rig: Rig, server: Server, workload: Workload, requests: int) -> Sample:
    path, size = ("/shop/large", LARGE_SIZE) if workload.large else (workload.path, len(SMALL_BODY))
    # Not beside the manifests: a proxy that watches their folder would be woken for every line.
    log = rig.elsewhere / "latencies"
    log.unlink(missing_ok=True)
    port = server.ports[workload.port]
    command = [
        *["taskset", "-c", str(LOAD_CORE), "h2load", f"--requests={requests}", f"--clients={workload.connections}"],
        *["--tls13-ciphers=TLS_AES_128_GCM_SHA256", "--groups=X25519", "--connection-inactivity-timeout=60"],
        *[f"--log-file={log}", f"--connect-to=127.0.0.1:{port}", *workload.flags],
        *[f"--header={header}" for header in BROWSER],
        *([f"--data={rig.work / 'post'}"] if workload.post else []),
        f"{'https' if workload.port == 'tls' else 'http'}://{HOST}:{port}{path}",
    ]
    before = server.cpu_seconds()
    report = subprocess.run(command, check=True, capture_output=True, text=True, timeout=600).stdout
    cpu = server.cpu_seconds() - before
    rows = [line.split() for line in log.read_text().splitlines()]
    rate = re.search(r"([\d.]+) req/s", report)
    is_whole = f"{requests} succeeded, 0 failed" in report and f"({requests * size}) data" in report
    if not (rate and is_whole and [row[1] for row in rows] == ["200"] * requests):
        raise SystemExit(f"{server.name} gave wrong responses in {workload.name!r}:\n{report}")
    latencies = sorted(int(row[2]) for row in rows)
    return Sample(cpu / requests * 1e6, float(rate[1]), latencies[requests * 99 // 100] / 1000)
