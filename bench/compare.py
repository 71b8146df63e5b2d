"""Propylon against its peers. They take turns, so that a noisy minute falls on all alike."""

import time
from statistics import median

import chart
from load import WORKLOADS, Sample, Workload, send
from report import mebibytes, number, spread, table
from rig import ROOT, Rig, Server


def measure(rig: Rig, servers: list[Server], workload: Workload, rounds: int) -> dict[str, list[Sample]]:
    samples: dict[str, list[Sample]] = {server.name: [] for server in servers}
    for server in servers:
        send(rig, server, workload, workload.requests // 10)
    for turn in range(rounds):
        first = turn % len(servers)
        for server in servers[first:] + servers[:first]:
            # Traefik takes several times as long over a request, so it gets fewer.
            requests = workload.requests // (4 if server.name == "Traefik" else 1)
            samples[server.name].append(send(rig, server, workload, requests))
    return samples


def run(rig: Rig, rounds: int, only: str) -> None:
    with rig.contenders() as servers:
        # Traefik opens its ports before it has read its routes.
        time.sleep(3)
        names = [server.name for server in servers]
        results = {each: measure(rig, servers, each, rounds) for each in WORKLOADS if only in each.name}
        peaks = [mebibytes(server.memory("VmHWM")) for server in servers]
    cpu, speed, ratios = [], [], {}
    for workload, samples in results.items():
        times = {name: [sample.cpu_us for sample in samples[name]] for name in names}
        best = min(median(times["nginx"]), median(times["HAProxy"]))
        ratios[workload.name] = {name: median(times[name]) / best for name in names}
        ratio = ratios[workload.name]["Propylon"]
        verdict = f"{workload.limit}×" + ("" if ratio <= workload.limit else ", missed")
        cpu.append([workload.name, *map(spread, times.values()), f"{ratio:.2f}×", verdict])
        rates = [median(sample.per_second for sample in samples[name]) for name in names]
        tails = [median(sample.p99_ms for sample in samples[name]) for name in names]
        speed.append([workload.name, *(f"{number(rate)}; {number(tail)}" for rate, tail in zip(rates, tails))])
    table("CPU per request, in µs", ["Workload", *names, "Against the better of nginx and HAProxy", "Target"], cpu)
    table("Requests a second; p99 in ms", ["Workload", *names], [*speed, ["Peak resident memory", *peaks]])
    (ROOT / "target/bench/cpu.svg").write_text(chart.bars(ratios))
