"""The processes of a run: a backend and the load on one core, and the contenders on another."""

import json
import os
import random
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from string import Template
from tempfile import TemporaryDirectory

import envoy

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / "target/bench/tools"
PROPYLON = os.environ.get("PROPYLON", str(ROOT / "target/optimized/propylon"))
TRAFFIC = str(ROOT / "target/bench/traffic")
PROXY_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
HOST = "shop.example.com"
SMALL_BODY = "0123456789abcdef" * 4
LARGE_SIZE = 1 << 20
POST_SIZE = 16 << 10
TEXT_SIZE = 32 << 10
BACKEND_PORT = 19000
BACKENDS = {name: BACKEND_PORT + index for index, name in enumerate(["backend", "raw_backend", "grpc_backend", "socket_backend"])}


@dataclass
class Server:
    """A running process, and its ports: `plain`, `tls` and `tcp`."""

    name: str
    process: subprocess.Popen[bytes]
    ports: dict[str, int]
    output: Path

    def cpu_seconds(self) -> float:
        """User and system time, with the kernel's work on the packets that it sends."""
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def memory(self, field: str = "VmRSS") -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024


class Rig:
    def __init__(self, folder: Path) -> None:
        work = self.work = folder / "work"
        self.elsewhere = folder / "output"
        work.mkdir()
        self.elsewhere.mkdir()
        self.next_port = BACKEND_PORT + 10
        key, certificate = work / "tls.key", work / "tls.crt"
        request = f"openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={HOST}"
        names = ["-addext", f"subjectAltName=DNS:{HOST}", "-keyout", str(key), "-out", str(certificate)]
        subprocess.run([*request.split(), *names], check=True, capture_output=True)
        (work / "tls.pem").write_text(certificate.read_text() + key.read_text())
        (work / "large").write_bytes(os.urandom(LARGE_SIZE))
        (work / "post").write_bytes(os.urandom(POST_SIZE))
        (work / "text").write_text(catalogue()[:TEXT_SIZE])
        self.values: dict[str, object] = {
            **BACKENDS,
            "work": work,
            "tools": TOOLS,
            "small_body": SMALL_BODY,
            "certificate": json.dumps(certificate.read_text()),
            "key": json.dumps(key.read_text()),
        }

    def render(self, name: str, ports: dict[str, int], into: str = "", features: Sequence[str] = ()) -> str:
        """A feature adds its file of the same name, if it has one."""
        path = self.work / (into or name)
        added = [ROOT / "bench/conf/features" / feature / name for feature in features]
        text = (ROOT / "bench/conf" / name).read_text()
        text = text.replace("$features", "".join(file.read_text() for file in added if file.exists()))
        path.write_text(Template(text).safe_substitute(self.values | ports))
        return str(path)

    def fresh_ports(self) -> dict[str, int]:
        self.next_port += 4
        return {name: self.next_port + index for index, name in enumerate(["plain", "tls", "tcp"])}

    @contextmanager
    def start(self, name: str, command: Sequence[str], core: int | None, ports: dict[str, int]) -> Iterator[Server]:
        """Yields once every port takes connections."""
        if any(map(is_open, ports.values())):
            raise SystemExit(f"{name} needs the ports {ports}, and one is in use")
        pinned = command if core is None else ["taskset", "-c", str(core), *command]
        # Not beside the manifests: a proxy that watches their folder would be woken for every line.
        log = self.elsewhere / f"{name}-{self.next_port}.log"
        with log.open("ab") as output, subprocess.Popen(pinned, stdout=output, stderr=output) as process:
            try:
                deadline = time.monotonic() + 600
                while not all(map(is_open, ports.values())):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise SystemExit(f"{name} did not start:\n{log.read_text()}")
                    time.sleep(0.005)
                yield Server(name, process, ports, log)
            finally:
                process.kill()

    def nginx(self, name: str, ports: dict[str, int], features: Sequence[str] = ()) -> list[str]:
        return [str(TOOLS / "sbin/nginx"), "-e", "stderr", "-c", self.render(f"{name}.conf", ports, features=features)]

    @contextmanager
    def propylon(
        self,
        more: str = "",
        threads: int = 1,
        under: Sequence[str] = (),
        core: int | None = PROXY_CORE,
        flags: Sequence[str] = (),
        features: Sequence[str] = (),
    ) -> Iterator[Server]:
        """With `more` manifests beside the one route, and `under` a program such as valgrind."""
        ports = self.fresh_ports()
        manifest = self.render("propylon.yaml", ports, f"propylon-{ports['plain']}.yaml", features)
        with open(manifest, "a") as file:
            file.write(more)
        flags = [*flags, "--bind", "127.0.0.1", "--admin", f"127.0.0.1:{ports['tcp'] + 1}", "--threads", str(threads)]
        with self.start("Propylon", [*under, PROPYLON, "run", "-f", manifest, *flags], core, ports) as server:
            yield server

    def peer(self, name: str, features: Sequence[str]) -> AbstractContextManager[Server]:
        ports = self.fresh_ports()
        if name == "nginx":
            command = self.nginx("nginx", ports, features)
        elif name == "HAProxy":
            command = ["/usr/sbin/haproxy", "-db", "-f", self.render("haproxy.conf", ports, features=features)]
        elif name == "Envoy":
            config = json.dumps(envoy.config(str(self.work), ports, BACKENDS, features))
            flags = ["--concurrency", "1", "--disable-hot-restart", "--log-level", "error", "--file-flush-interval-msec", "1000"]
            command = [str(ROOT / "target/envoy/bin/envoy"), *flags, "--config-yaml", config]
        elif name == "Traefik":
            self.render("traefik-routes.yaml", ports)
            command = [str(TOOLS / "bin/traefik"), "--configFile", self.render("traefik.yaml", ports)]
        else:
            ports = {"tls": ports["tls"]}
            command = [str(TOOLS / "bin/caddy"), "run", "--config", self.render("Caddyfile", ports)]
        return self.start(name, command, PROXY_CORE, ports)

    @contextmanager
    def contenders(self, peers: Sequence[str], features: Sequence[str] = ()) -> Iterator[list[Server]]:
        with ExitStack() as stack:
            servers = [stack.enter_context(self.peer(name, features)) for name in peers]
            yield [stack.enter_context(self.propylon(features=features)), *servers]


def catalogue() -> str:
    """Text that compresses about as well as an API's answers do. It is the same in every run."""
    chance = random.Random(1)
    words = ["red", "wool", "small", "garden", "steel", "lamp", "chair", "winter", "classic", "kit", "blue", "large"]
    items = [
        {"id": f"{chance.getrandbits(32):08x}", "name": " ".join(chance.sample(words, 3)), "price": chance.randrange(10_000)}
        for _ in range(1000)
    ]
    return json.dumps(items)


def is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def rig() -> Iterator[Rig]:
    with TemporaryDirectory(prefix="propylon-bench-") as folder:
        made = Rig(Path(folder))
        echo_ports = {"grpc": BACKENDS["grpc_backend"], "websocket": BACKENDS["socket_backend"]}
        echo = [TRAFFIC, *(f"--serve-{name}=127.0.0.1:{port}" for name, port in echo_ports.items())]
        with (
            made.start("backend", made.nginx("backend", {}), LOAD_CORE, {"plain": BACKEND_PORT}),
            made.start("echo", echo, LOAD_CORE, echo_ports),
        ):
            yield made
