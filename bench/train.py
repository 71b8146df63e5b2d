"""Runs an instrumented binary under each workload, for the profile that guides the compiler. release/binary.py runs it."""

from collections.abc import Sequence

import manifests
from contests import SETUPS
from load import SMALL, Workload, send
from rig import Rig, rig


def train(made: Rig, workloads: Sequence[Workload], features: Sequence[str] = (), more: str = "") -> None:
    with made.propylon(more, flags=["--drain-delay", "0s"], features=features) as server:
        for workload in workloads:
            send(made, server, workload, workload.requests // 2)
        # The counts are written when it exits.
        server.process.terminate()
        server.process.wait(timeout=120)


def main() -> None:
    with rig() as made:
        for setup in SETUPS:
            train(made, [contest.workload for contest in setup.contests], setup.features)
        # Code that never runs is compiled for size, so the translator gets work too.
        ingresses = "".join(manifests.rewriting_ingress(f"app-{index}", "apps.example.com") for index in range(500))
        for more in [manifests.apps(2000), manifests.regexes(500), manifests.tenants(500), manifests.policies(5), manifests.INGRESS_CLASS + ingresses]:
            train(made, [SMALL], more=more)


if __name__ == "__main__":
    main()
