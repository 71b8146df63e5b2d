"""What many regexes, header matches and policies on one host cost, for a request and for a change."""

import time
from contextlib import closing
from dataclasses import replace
from http.client import HTTPConnection

import manifests
from compare import measure
from load import SMALL
from report import ratio_by_round, spread, table
from rig import Rig, Server

INGRESS_HOST = "apps.example.com"
INGRESSES = 3000
LIMIT = 1.5


def requests(rig: Rig, rounds: int) -> None:
    workload = replace(SMALL, requests=20_000, flags=(*SMALL.flags, "--header=x-tenant: 999"))
    with (
        rig.propylon() as one,
        rig.propylon(manifests.regexes(2000)) as regexes,
        rig.propylon(manifests.tenants(5000)) as headers,
        rig.propylon(manifests.policies(50)) as few_policies,
        rig.propylon(manifests.policies(500)) as many_policies,
    ):
        one.name, regexes.name, headers.name = "One route", "2,000 regex routes", "5,000 header matches"
        few_policies.name, many_policies.name = "50 policies", "500 policies"
        results = measure(rig, [one, regexes, headers, few_policies, many_policies], workload, rounds)
    times = {name: [each.cpu_us for each in samples] for name, samples in results.items()}
    rows = []
    for name, its in times.items():
        ratio = ratio_by_round(its, times[one.name])
        verdict = f"{LIMIT}×" + ("" if ratio <= LIMIT else ", missed")
        rows.append([name, spread(its), f"{ratio:.2f}×", verdict if name in (regexes.name, headers.name) else ""])
    table("HTTP/1.1, on one host", ["Config", "CPU per request, in µs", "Against one route", "Target"], rows)


def await_route(server: Server, name: str) -> None:
    deadline = time.monotonic() + 120
    with closing(HTTPConnection("127.0.0.1", server.ports["plain"], timeout=30)) as client:
        while time.monotonic() < deadline:
            client.request("GET", f"/{name}/", headers={"host": INGRESS_HOST})
            response = client.getresponse()
            response.read()
            if response.status == 200:
                return
            time.sleep(0.05)
    raise SystemExit(f"the Ingress {name} is not served")


def change(rig: Rig, rounds: int) -> None:
    """The time is the whole process's: it reads the new file, translates, and rebuilds the host's router."""
    folder = rig.elsewhere / "ingresses"
    folder.mkdir()
    ingresses = (manifests.rewriting_ingress(f"app-{index}", INGRESS_HOST) for index in range(INGRESSES))
    (folder / "all.yaml").write_text(manifests.INGRESS_CLASS + "".join(ingresses))
    times = []
    with rig.propylon(flags=["-f", str(folder)]) as server:
        await_route(server, "app-0")
        for index in range(rounds):
            time.sleep(1)
            before = server.cpu_seconds()
            (folder / f"new-{index}.yaml").write_text(manifests.rewriting_ingress(f"new-{index}", INGRESS_HOST))
            await_route(server, f"new-{index}")
            times.append((server.cpu_seconds() - before) * 1000)
    table("A change", ["Config", "CPU to add one more, in ms"], [[f"{INGRESSES:,} Ingresses with a rewrite-target, on one host", spread(times)]])
