#!/usr/bin/env python3
"""report.py CRITERION_DIR CHART.svg: prints the table in docs/benchmarks.md, and draws its chart."""

import json
import math
import statistics
import sys
from pathlib import Path

CORPORA = ["small", "source", "tools", "blob"]
RMCP = ["rmcp", "rmcp_multi_thread"]

# Group, workloads, our side, the peers (the fastest counts), and the target if there is one.
ROWS: list[tuple[str, list[str], str, list[str], float | None]] = [
    ("split", CORPORA, "forkline", ["read_until", "lines_codec"], 1.3),
    ("split", CORPORA[1:], "forkline", ["copy_and_scan"], 0.75),
    ("route", CORPORA, "forkline", ["serde_raw"], 3),
    ("route", CORPORA, "forkline", ["sonic_lazy"], 1.6),
    ("decode", CORPORA[:1], "forkline", ["rmcp"], 10),
    ("decode", CORPORA[1:], "forkline", ["rmcp"], 2),
    ("cat", ["round_trip"], "forkline", ["bare_pipe"], 0.87),
    ("cat", ["stream"], "forkline", ["bare_pipe"], 0.8),
    ("call", ["serial"], "forkline", RMCP, 2),
    ("call", ["pipelined"], "forkline", RMCP, 6),
    ("serve", ["serial"], "forkline", RMCP, 2),
    ("serve", ["pipelined"], "forkline", RMCP, 3),
    ("spawn", ["small_host", "large_host"], "forkline", ["std"], 0.9),
    ("spawn", ["large_host"], "forkline", ["std_fork"], 30),
    ("decode", CORPORA, "forkline", ["rmcp_on_our_splitter"], None),
    ("cat", ["round_trip_unpinned"], "forkline", ["bare_pipe"], None),
    ("cat", ["round_trip", "round_trip_unpinned"], "forkline_same_session", ["bare_pipe"], None),
    ("call", ["serial_unpinned", "pipelined_pinned"], "forkline", RMCP, None),
    ("serve", ["serial_unpinned", "pipelined_pinned"], "forkline", RMCP, None),
    ("call", ["serial", "pipelined"], "forkline_shared", RMCP, None),
    ("spawn", ["small_host"], "forkline_with_grace", ["std"], None),
]


def measured(directory: Path) -> dict[str, tuple[float, str, float]]:
    """Each benchmark's fastest sample, in nanoseconds and as text, and its median."""
    found = {}
    for path in directory.glob("**/new/benchmark.json"):
        about, sample = json.loads(path.read_text()), json.loads(path.with_name("sample.json").read_text())
        samples = [total / count for total, count in zip(sample["times"], sample["iters"])]
        time = min(samples)
        ((unit, amount),) = about["throughput"].items()
        each = time / amount / 1000
        text = f"{amount / time:.3g} GB/s" if unit == "Bytes" else f"{each:.1f} µs" if each < 100 else f"{each / 1000:.3g} ms"
        found[about["full_id"]] = (time, text, statistics.median(samples))
    return found


def chart(bars: list[tuple[str, float, float]]) -> str:
    def x(ratio: float) -> int:
        return round(360 + 52 * math.log2(ratio))

    bottom = 44 + 20 * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{bottom + 10}" font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">Speed as a multiple of the peer\'s (log scale). A tick marks the target; orange misses it.</text>',
    ]
    for index, (label, ratio, target) in enumerate(bars):
        y, left, right = 44 + 20 * index, min(x(1), x(ratio)), max(x(1), x(ratio))
        parts += [
            f'<text x="10" y="{y + 11}">{label}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left}" height="14" fill="{"#6aa5d8" if ratio >= target else "#f0a04b"}"/>',
            f'<rect x="{x(target) - 1}" y="{y - 1}" width="2" height="16"/>',
            f'<text x="{max(right, x(target)) + 6}" y="{y + 11}">{ratio:.2f}</text>',
        ]
    return "\n".join([*parts, f'<path d="M{x(1)} 38V{bottom}" stroke="gray"/>', "</svg>\n"])


def main(directory: str, picture: str) -> None:
    times, bars = measured(Path(directory)), []
    print("| benchmark | forkline | peer | its speed | ratio | by medians | target |\n|---|--:|---|--:|--:|--:|---|")
    for group, workloads, side, peers, target in ROWS:
        for workload in workloads:
            peer = min(peers, key=lambda name: times[f"{group}/{name}/{workload}"])
            ours, our_text, our_median = times[f"{group}/{side}/{workload}"]
            theirs, their_text, _ = times[f"{group}/{peer}/{workload}"]
            by_medians = min(times[f"{group}/{name}/{workload}"][2] for name in peers) / our_median
            name, ratio = f"{group} {workload}{side.removeprefix('forkline').replace('_', ', ', 1).replace('_', ' ')}", theirs / ours
            verdict = "" if target is None else f"{target:g}" + (", **missed**" if ratio < target else "")
            print(f"| {name} | {our_text} | {peer} | {their_text} | {ratio:.2f} | {by_medians:.2f} | {verdict} |")
            if target is not None:
                bars.append((f"{name}, beside {peer}", ratio, target))
    Path(picture).write_text(chart(bars))


if __name__ == "__main__":
    main(*sys.argv[1:])
