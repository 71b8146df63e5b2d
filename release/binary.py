"""Builds the binary that ships. It is linked statically, so it needs nothing of the system that runs it.

Run by itself, it builds the one for this machine, and links target/optimized/propylon to it.
"""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from project import ARCHITECTURES, ROOT, Architecture, run

INSTRUMENTED = ROOT / "target/instrumented"


@dataclass(frozen=True)
class Binary:
    architecture: Architecture
    path: Path

    def run(self, *arguments: str) -> str:
        emulator = [] if self.architecture.is_native else [f"qemu-{self.architecture.machine}-static"]
        return run(*emulator, self.path, *arguments)


def build_binary(architecture: Architecture) -> Binary:
    """The compiler is guided by a profile, if this machine can run the binary to take one."""
    flags = f"-C profile-use={take_profile(architecture)}" if architecture.is_native else ""
    return Binary(architecture, compile_binary(architecture, ROOT / "target", flags))


def take_profile(architecture: Architecture) -> Path:
    """Counts what runs under the benchmark's workloads. The result is kept until the code changes."""
    counts = INSTRUMENTED / "counts"
    profile = INSTRUMENTED / "propylon.profdata"
    binary = compile_binary(architecture, INSTRUMENTED, f"-C profile-generate={counts}")
    if profile.exists() and profile.stat().st_mtime > binary.stat().st_mtime:
        return profile
    shutil.rmtree(counts, ignore_errors=True)
    run(sys.executable, "-B", ROOT / "bench/train.py", environment={"PROPYLON": str(binary)})
    llvm_tools = Path(run("rustc", "--print", "target-libdir").strip()).parent / "bin"
    run(llvm_tools / "llvm-profdata", "merge", "--output", profile, counts)
    return profile


def compile_binary(architecture: Architecture, folder: Path, flags: str) -> Path:
    cargo_home = os.environ.get("CARGO_HOME", Path.home() / ".cargo")
    environment = {
        "PATH": f"{ROOT}/target/cargo-tools/bin:{os.environ['PATH']}",
        "RUSTFLAGS": f"-C target-feature=+crt-static --remap-path-prefix={cargo_home}=/cargo {flags}",
    }
    if not architecture.is_native:
        linker = f"CARGO_TARGET_{architecture.target.upper().replace('-', '_')}_LINKER"
        environment[linker] = f"{architecture.machine}-linux-gnu-gcc"
    # cargo-auditable embeds the list of crates, where scanners look for it.
    run(
        "cargo", "auditable", "build", "--locked", "--workspace", "--release", "--bin", "propylon",
        "--target", architecture.target, "--target-dir", folder, environment=environment,
    )
    return folder / architecture.target / "release/propylon"


if __name__ == "__main__":
    native = next(each for each in ARCHITECTURES.values() if each.is_native)
    link = ROOT / "target/optimized/propylon"
    link.parent.mkdir(exist_ok=True)
    link.unlink(missing_ok=True)
    link.symlink_to(build_binary(native).path)
