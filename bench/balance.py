"""The balancing algorithms: where they send requests, and what a choice costs."""

from dataclasses import replace
from statistics import median

import fleet
import manifests
from instructions import count
from load import SMALL, send
from report import number, spread, table
from rig import Rig

BALANCERS = {
    "LeastRequest": "algorithm: LeastRequest",
    "RoundRobin": "algorithm: RoundRobin",
    "Random": "algorithm: Random",
    # Each request has an id of its own, so each is another key.
    "ConsistentHash": "algorithm: ConsistentHash, hashOn: {header: x-request-id}",
    "ReportedLoad": "algorithm: ReportedLoad",
}
WORKLOAD = replace(SMALL, name="fleet", requests=2400, connections=24, path="/fleet")
DELAYS = [0.005, 0.005, 0.005, 0.05]


def algorithms(rig: Rig) -> None:
    rows = []
    for name, balancer in BALANCERS.items():
        with (
            fleet.running(DELAYS) as endpoints,
            rig.propylon(manifests.fleet([("127.0.0.1", each.port) for each in endpoints], balancer), threads=4) as server,
        ):
            send(rig, server, WORKLOAD, WORKLOAD.requests)
            before = [each.served for each in endpoints]
            samples = [send(rig, server, WORKLOAD, WORKLOAD.requests) for _ in range(3)]
            served = [each.served - earlier for each, earlier in zip(endpoints, before)]
        shares = [f"{100 * each / sum(served):.1f}%" for each in served]
        rate = number(median(sample.per_second for sample in samples))
        rows.append([name, spread([sample.p99_ms for sample in samples]), rate, ", ".join(shares[:-1]), shares[-1]])
    head = ["Algorithm", "p99 in ms", "Requests a second", "Shares of the three", "Share of the slow one"]
    table("One endpoint ten times slower than three others", head, rows)


def picking(rig: Rig) -> None:
    rows = []
    with fleet.running([0]) as [endpoint]:
        addresses = [(f"127.2.{index >> 8}.{index & 255}", endpoint.port) for index in range(1, 10_001)]
        for name, balancer in BALANCERS.items():
            sizes = (manifests.fleet(addresses[:size], balancer) for size in [10, 10_000])
            rows.append([name, *(number(count(rig, more, within="*Members*::pick", workload=WORKLOAD)) for more in sizes)])
    table("Instructions to pick an endpoint", ["Algorithm", "Among 10", "Among 10,000"], rows)
