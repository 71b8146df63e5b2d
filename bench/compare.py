"""Propylon against its peers. They take turns, so that a noisy minute falls on all alike."""

import json
import time
from collections.abc import Sequence
from contextlib import closing
from http.client import HTTPConnection
from statistics import median

import chart
from contests import SETUPS, Contest, Setup
from load import Sample, Workload, send
from report import mebibytes, number, ratio_by_round, spread, table
from rig import HOST, ROOT, Rig, Server

# These take several times as long over a request, so they get fewer.
SLOWER = {"Envoy": 2, "Traefik": 4, "Caddy": 4}
LOG_FIELDS = 20

Samples = dict[str, list[Sample]]


def measure(rig: Rig, servers: list[Server], workload: Workload, rounds: int) -> Samples:
    samples: Samples = {server.name: [] for server in servers}
    for server in servers:
        send(rig, server, workload, workload.requests // 10)
    for turn in range(rounds):
        first = turn % len(servers)
        for server in servers[first:] + servers[:first]:
            samples[server.name].append(send(rig, server, workload, workload.requests // SLOWER.get(server.name, 1)))
    return samples


def check_policies(server: Server) -> None:
    with closing(HTTPConnection("127.0.0.1", server.ports["plain"], timeout=30)) as client:
        client.request("GET", "/shop/cart", headers={"host": HOST})
        if client.getresponse().getheader("x-content-type-options") != "nosniff":
            raise SystemExit(f"{server.name} does not apply the policies")


def check_log(server: Server, requests: int) -> None:
    """A proxy that drops lines or fields would have done less than the others."""
    with server.output.open() as output:
        logged = sum(line.startswith("{") and len(json.loads(line)) == LOG_FIELDS for line in output)
    if logged < requests:
        raise SystemExit(f"{server.name} logged {logged} of {requests} requests with {LOG_FIELDS} fields")


def hold(rig: Rig, setup: Setup, contests: Sequence[Contest], rounds: int, peaks: dict[str, int]) -> dict[Contest, Samples]:
    with rig.contenders(setup.peers, setup.features) as servers:
        # Some open their ports before they have read their routes.
        time.sleep(3)
        results = {contest: measure(rig, servers, contest.workload, rounds) for contest in contests}
        # Some keep lines for up to a second.
        time.sleep(2)
        for server in servers:
            peaks[server.name] = max(peaks.get(server.name, 0), server.memory("VmHWM"))
            if "policies" in setup.features:
                check_policies(server)
            if "log" in setup.features:
                sent = sum(each.workload.requests // 10 + rounds * (each.workload.requests // SLOWER.get(server.name, 1)) for each in contests)
                check_log(server, sent)
    return results


def run(rig: Rig, rounds: int, only: str) -> None:
    results: dict[Contest, Samples] = {}
    peaks: dict[str, int] = {}
    for setup in SETUPS:
        if contests := [each for each in setup.contests if only in each.workload.name]:
            results |= hold(rig, setup, contests, rounds, peaks)
    cpu, speed, ratios = [], [], {}
    for contest, samples in results.items():
        workload = contest.workload.name
        times = {name: [sample.cpu_us for sample in its] for name, its in samples.items()}
        ratio, rival = max((ratio_by_round(times["Propylon"], times[name]), name) for name in contest.against)
        ratios[workload] = {name: ratio_by_round(its, times[rival]) for name, its in times.items()}
        verdict = f"{contest.limit}×" + ("" if ratio <= contest.limit else ", missed")
        cpu.append([workload, *(spread(times[name]) if name in times else "" for name in peaks), f"{ratio:.2f}× {rival}", verdict])
        speed.append([workload, *(rate_and_tail(samples.get(name, [])) for name in peaks)])
    table("CPU per request, in µs", ["Workload", *peaks, "Propylon's ratio", "Target"], cpu)
    table("Requests a second; p99 in ms", ["Workload", *peaks], [*speed, ["Peak resident memory", *map(mebibytes, peaks.values())]])
    (ROOT / "target/bench/cpu.svg").write_text(chart.bars(ratios))


def rate_and_tail(samples: Sequence[Sample]) -> str:
    if not samples:
        return ""
    return f"{number(median(each.per_second for each in samples))}; {number(median(each.p99_ms for each in samples))}"
