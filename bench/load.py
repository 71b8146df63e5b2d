"""Sends a workload. A run with one wrong response is an error."""

import json
import re
import subprocess
from dataclasses import dataclass

from rig import HOST, LARGE_SIZE, LOAD_CORE, SMALL_BODY, TEXT_SIZE, TRAFFIC, Rig, Server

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
    connections: int = 64
    flags: tuple[str, ...] = ("--h1",)
    post: bool = False
    path: str = "/shop/cart/items?page=2"
    # The sizes that a response's body may have.
    sizes: range = range(len(SMALL_BODY), len(SMALL_BODY) + 1)
    # It is set if our own client sends the workload, and not h2load.
    protocol: str = ""


SMALL = Workload("HTTP/1.1", "plain", 40_000)
HTTP2 = Workload("HTTP/2 in", "tls", 40_000, connections=8, flags=("--max-concurrent-streams=8",))
LARGE = Workload("1 MiB response", "plain", 1600, connections=8, path="/shop/large", sizes=range(LARGE_SIZE, LARGE_SIZE + 1))
GZIP = Workload("gzip, 32 KiB", "plain", 1280, path="/shop/text", sizes=range(TEXT_SIZE // 10, TEXT_SIZE // 2))


@dataclass(frozen=True)
class Sample:
    cpu_us: float
    per_second: float
    p99_ms: float


def send(rig: Rig, server: Server, workload: Workload, requests: int) -> Sample:
    return (send_own if workload.protocol else send_h2load)(rig, server, workload, requests)


def run(server: Server, command: list[str], requests: int) -> tuple[str, float]:
    """A client's output, and the server's CPU time for each request, in µs."""
    before = server.cpu_seconds()
    done = subprocess.run(["taskset", "-c", str(LOAD_CORE), *command], check=False, capture_output=True, text=True, timeout=600)
    if done.returncode:
        raise SystemExit(f"{command[0]} failed against {server.name}:\n{done.stderr}")
    return done.stdout, (server.cpu_seconds() - before) / requests * 1e6


def send_own(_: Rig, server: Server, workload: Workload, requests: int) -> Sample:
    command = [
        *[TRAFFIC, f"--protocol={workload.protocol}", f"--requests={requests}", f"--connections={workload.connections}"],
        *[f"--address=127.0.0.1:{server.ports[workload.port]}", f"--host={HOST}", f"--path={workload.path}", *workload.flags],
        *[f"--header={header}" for header in BROWSER],
    ]
    report, cpu = run(server, command, requests)
    return Sample(cpu, **json.loads(report))


def send_h2load(rig: Rig, server: Server, workload: Workload, requests: int) -> Sample:
    # Not beside the manifests: a proxy that watches their folder would be woken for every line.
    log = rig.elsewhere / "latencies"
    log.unlink(missing_ok=True)
    port = server.ports[workload.port]
    command = [
        *["h2load", f"--requests={requests}", f"--clients={workload.connections}"],
        *["--tls13-ciphers=TLS_AES_128_GCM_SHA256", "--groups=X25519", "--connection-inactivity-timeout=60"],
        *[f"--log-file={log}", f"--connect-to=127.0.0.1:{port}", *workload.flags],
        *[f"--header={header}" for header in BROWSER],
        *([f"--data={rig.work / 'post'}"] if workload.post else []),
        f"{'https' if workload.port == 'tls' else 'http'}://{HOST}:{port}{workload.path}",
    ]
    report, cpu = run(server, command, requests)
    rows = [line.split() for line in log.read_text().splitlines()]
    rate = re.search(r"([\d.]+) req/s", report)
    data = re.search(r"\((\d+)\) data", report)
    is_whole = f"{requests} succeeded, 0 failed" in report and data and int(data[1]) // requests in workload.sizes
    if not (rate and is_whole and [row[1] for row in rows] == ["200"] * requests):
        raise SystemExit(f"{server.name} gave wrong responses in {workload.name!r}:\n{report}")
    latencies = sorted(int(row[2]) for row in rows)
    return Sample(cpu, float(rate[1]), latencies[requests * 99 // 100] / 1000)
