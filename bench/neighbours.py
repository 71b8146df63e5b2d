"""The noisy neighbour: what a normal client of another route sees while the proxy is abused."""

import http.client
import json
import multiprocessing
import os
import random
import resource
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from abuse import ABUSES, Abuse, commit
from report import mebibytes, number, table
from rig import BACKEND_PORT, BACKENDS, LOAD_CORE, PROXY_CORE, SMALL_BODY, Rig, Server

MEMORY_MIB = 256
LIMITED = ["prlimit", "--nofile=4096"]
P99_MS = 50
SECONDS = 4
RULES = 1000
ABUSED_PORT = BACKEND_PORT + len(BACKENDS)
HUNG_PORT = ABUSED_PORT + 1


@dataclass(frozen=True)
class Outcome:
    sent: int
    lost: int
    p99_ms: float
    peak: int

    def text(self) -> str:
        return f"{self.lost} of {self.sent}; {number(self.p99_ms)}; {mebibytes(self.peak)}"


def manifest(api_version: str, kind: str, name: str, labels: dict[str, str] | None = None, **fields: object) -> str:
    metadata = {"name": name, "labels": labels or {}}
    return f"---\n{json.dumps({'apiVersion': api_version, 'kind': kind, 'metadata': metadata, **fields})}\n"


def route(name: str, host: str, matches: list[object]) -> str:
    rules = [{"matches": matches, "backendRefs": [{"name": host, "port": 80}]}]
    spec = {"parentRefs": [{"name": "bench"}], "hostnames": [f"{host}.test"], "rules": rules}
    return manifest("gateway.networking.k8s.io/v1", "HTTPRoute", name, spec=spec)


def app(name: str, port: int, protocol: str = "http") -> str:
    """A route, a Service and its endpoint."""
    labels = {"kubernetes.io/service-name": name}
    endpoints = [{"addresses": ["127.0.0.1"]}]
    return (
        route(name, name, [{}])
        + manifest("v1", "Service", name, spec={"ports": [{"port": 80, "appProtocol": protocol}]})
        + manifest(
            "discovery.k8s.io/v1", "EndpointSlice", name, labels, addressType="IPv4", ports=[{"port": port}], endpoints=endpoints
        )
    )


def policy(kind: str, name: str, **fields: object) -> str:
    target = {"group": "gateway.networking.k8s.io", "kind": "HTTPRoute", "name": name}
    return manifest("propylon.dev/v1alpha1", kind, name, spec={"targetRefs": [target], **fields})


def manifests(users: str) -> str:
    parts = [
        app("quiet", BACKEND_PORT + 1),
        app("h2", ABUSED_PORT, "h2c"),
        app("hung", HUNG_PORT),
        *(app(name, ABUSED_PORT) for name in ["plain", "gzip", "staff", "rules"]),
        policy("RoutePolicy", "gzip", compression=["gzip"]),
        policy("AccessPolicy", "staff", basicAuth={"secretRef": {"name": "users"}}),
        manifest("v1", "Secret", "users", stringData={"auth": users}),
    ]
    for index in range(RULES):
        by_query = {"queryParams": [{"name": "tenant", "value": f"t{index}"}]}
        by_path = {"path": {"type": "RegularExpression", "value": f".*/s{index}/.*"}}
        parts.append(route(f"rule-{index}", "rules", [by_query, by_path]))
    return "".join(parts)


def normal_client(port: int) -> tuple[int, int, float]:
    """Sends a request every 5 ms, from an address of its own. Every tenth opens a new connection."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=1, source_address=("127.0.0.2", 0))
    latencies: list[float] = []
    lost = 0
    end = time.monotonic() + SECONDS
    while (began := time.monotonic()) < end:
        try:
            connection.request("GET", "/", headers={"Host": "quiet.test"})
            is_served = connection.getresponse().read().decode() == SMALL_BODY
        except (OSError, http.client.HTTPException):
            is_served = False
        latencies.append((time.monotonic() - began) * 1000)
        lost += not is_served
        if not is_served or len(latencies) % 10 == 0:
            connection.close()
        time.sleep(0.005)
    connection.close()
    return len(latencies), lost, sorted(latencies)[len(latencies) * 99 // 100]


def abuser(abuse: Abuse, times: int, port: int) -> None:
    """It also plays the hung backend, which takes connections and never reads."""
    os.sched_setaffinity(0, {LOAD_CORE})
    os.nice(19)
    with socket.create_server(("127.0.0.1", HUNG_PORT), backlog=4096):
        commit(abuse, times, port)


def measure(server: Server, abuse: Abuse, times: int) -> Outcome:
    process = multiprocessing.Process(target=abuser, args=(abuse, times, server.ports["plain"]))
    process.start()
    try:
        sent, lost, p99_ms = normal_client(server.ports["plain"])
        if not process.is_alive():
            raise SystemExit(f"the abuser of {abuse.name!r} has ended")
        return Outcome(sent, lost, p99_ms, server.memory("VmHWM"))
    finally:
        process.kill()
        process.join()


@contextmanager
def nginx(rig: Rig) -> Iterator[Server]:
    ports = {"plain": rig.fresh_ports()["plain"]}
    with rig.start("nginx", [*LIMITED, *rig.nginx("neighbours", ports)], PROXY_CORE, ports) as server:
        yield server


def prepare(rig: Rig) -> str:
    """Writes what the backends and nginx read, and returns Propylon's manifests."""
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 9))) for _ in range(5000)]
    (rig.work / "text").write_text(" ".join(chance.choices(words, k=200_000)) * 48)
    users = subprocess.run(["htpasswd", "-nbBC10", "ann", "right"], check=True, capture_output=True, text=True).stdout
    (rig.work / "users").write_text(users)
    locations = (f"location ~ ^.*/s{index}/.* {{ proxy_pass http://abused; }}" for index in range(RULES))
    rig.values |= {"abused": ABUSED_PORT, "hung": HUNG_PORT, "regex_locations": "\n".join(locations)}
    return manifests(users)


def run(rig: Rig, only: str) -> None:
    more = prepare(rig)
    most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {LOAD_CORE})
    rows = []
    with rig.start("abused", ["nice", "-n19", *rig.nginx("abused", {})], LOAD_CORE, {"plain": ABUSED_PORT}):
        for abuse in [each for each in ABUSES if only in each.name]:
            ours = []
            for times in [1, 10]:
                with rig.propylon(more, under=LIMITED, flags=[f"--memory-limit={MEMORY_MIB}"]) as server:
                    ours.append(measure(server, abuse, times))
            with nginx(rig) as server:
                theirs = measure(server, abuse, 1)
            holds = ours[0].lost == 0 and ours[0].p99_ms < P99_MS and all(each.peak < MEMORY_MIB << 20 for each in ours)
            rows.append([abuse.name, f"{abuse.connections:,}", ours[0].text() + ("" if holds else ", missed"), ours[1].text(), theirs.text()])
    os.sched_setaffinity(0, cores)
    head = ["Abuse", "Connections", "Propylon", "Propylon, ten times the connections", "nginx"]
    table("A normal client's lost requests; its p99 in ms; the proxy's peak resident memory", head, rows)
