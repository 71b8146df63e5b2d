"""Differences too small for a clock, counted by callgrind. It sees no instruction of the kernel's."""

import re
import subprocess

import manifests
from load import SMALL, Workload, send
from report import number, table
from rig import Rig

REQUESTS = 6400
TARGET = 40_000


def count(rig: Rig, more: str = "", threads: int = 1, within: str = "", workload: Workload = SMALL, features: tuple[str, ...] = ()) -> float:
    """For each request, in all the process's threads, or only `within` one function."""
    output = rig.elsewhere / f"callgrind-{rig.next_port}"
    valgrind = ["valgrind", "--tool=callgrind", "--instr-atstart=no", "--fair-sched=yes", f"--callgrind-out-file={output}"]
    valgrind += [f"--toggle-collect={within}"] if within else []
    with rig.propylon(more, threads, under=valgrind, features=features) as server:

        def control(flag: str) -> None:
            subprocess.run(["callgrind_control", flag, str(server.process.pid)], check=True, capture_output=True)

        control("--instr=on")
        send(rig, server, workload, REQUESTS // 10)
        control("--zero")
        send(rig, server, workload, REQUESTS)
        control("--dump")
    totals = re.findall(r"^totals: (\d+)", output.with_suffix(".1").read_text(), re.MULTILINE)
    return int(totals[0]) / REQUESTS


def run(rig: Rig) -> None:
    one = count(rig)
    rows = [["One route", number(one), "", f"{TARGET:,}" + ("" if one <= TARGET else ", missed")]]
    for name, found, limit in [
        ("10,000 hosts", count(rig, manifests.hosts(10_000)), 5),
        ("10,000 paths on one host", count(rig, manifests.paths(10_000)), 5),
        ("Two workers", count(rig, threads=2), 10),
    ]:
        rise = (found / one - 1) * 100
        rows.append([name, number(found), f"{rise:+.1f}%", f"{limit}%" + ("" if rise <= limit else ", missed")])
    table("Instructions per HTTP/1.1 request", ["Config", "Instructions", "Change", "Target"], rows)
