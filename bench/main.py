"""The benchmarks that need no cluster. docs/reference/performance.md has their method."""

import argparse
from collections.abc import Callable

import balance
import compare
import instructions
import memory
import neighbours
import policies
import routes
import telemetry
from rig import Rig, rig


def main() -> None:
    parts: dict[str, Callable[[Rig], None]] = {
        "compare": lambda made: compare.run(made, options.rounds, options.only),
        "policies": lambda made: policies.run(made, options.rounds),
        "routes": lambda made: routes.requests(made, options.rounds),
        "change": lambda made: routes.change(made, options.rounds),
        "instructions": instructions.run,
        "neighbours": lambda made: neighbours.run(made, options.only),
        "algorithms": balance.algorithms,
        "picking": balance.picking,
        "weighing": balance.weighing,
        "scrape": telemetry.scrape,
        "console": telemetry.console,
        "idle": memory.idle,
        "start-up": memory.start_up,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=parts, action="append", help="by default, all")
    parser.add_argument("--rounds", type=int, default=13)
    parser.add_argument("--only", default="", metavar="TEXT", help="run only the workloads or abuses with this in their names")
    options = parser.parse_args()
    with rig() as made:
        for name in options.part or parts:
            parts[name](made)


if __name__ == "__main__":
    main()
