"""Measures refold beside its baselines and peers, and exits with 1 if a target is missed.

The model is scripted, and answers at once on loopback. docs/performance.md has the method.
"""

import argparse
import compileall
import os
import platform
from pathlib import Path

import agents
import logs
from fixtures import Row
from peers import Peers
from prefix import prefix
from secret_scans import secrets
from snapshots import change, save

import refold

PARTS = {
    part.__name__: part
    for part in (
        *(agents.start, agents.turns, agents.children, agents.memory, prefix),
        *(logs.append, logs.sessions, logs.listing),
        *(save, change, secrets),
    )
}


def amount(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def line(row: Row) -> str:
    unit = "x" if row.baseline else row.unit
    bounds = (("at most", row.at_most), ("at least", row.at_least))
    targets = [f"{word} {amount(bound, unit)}" for word, bound in bounds if bound]
    target = ", ".join([*targets, *(["ahead of each peer"] if row.best_of else [])])
    beside = [f"{amount(row.baseline, row.unit)}, so {row.figure:.2f} x"] if row.baseline else []
    beside += [f"{peer} {amount(value, row.unit)}" for peer, value in row.peers.items()]
    judged = target and (row.peers or not row.best_of or not row.met)
    verdict = ("met" if row.met else "missed") if judged else ""
    cells = [row.measure, amount(row.value, row.unit), "; ".join(beside), target, verdict]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(PARTS))
    parser.add_argument("--runs", type=int, default=5, help="for each median")
    parser.add_argument("--scale", type=int, default=1, help="multiplies sizes, and their targets")
    parser.add_argument("--no-peers", action="store_true", help="neither install nor measure them")
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)}")
    # As an install does.
    for folder in ("core", "projections", "adapters"):
        compileall.compile_dir(Path(refold.__file__).parent / folder, quiet=2)
    peers = None if options.no_peers else Peers(options.runs, options.scale)
    print("| Measure | refold | Beside | Target | |\n|---|---|---|---|---|")
    rows = []
    for name in options.parts or PARTS:
        ours = PARTS[name](options.runs, options.scale)
        for row in peers.beside(ours) if peers else ours:
            rows.append(row)
            print(line(row), flush=True)
    print(
        f"\nA scripted model, Python {platform.python_version()}, {os.cpu_count()} cores, "
        f"a load of {os.getloadavg()[0]:.1f}."
    )
    if peers:
        print(*peers.notes, sep="\n")
    return 0 if all(row.met for row in rows) else 1


raise SystemExit(main())
