"""Times lreid_jax beside its peers, in turns. `ratio` is the eager peer's time over ours."""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from speed.cases import CASES
from speed.flops import OPERATIONS

MIN_ROUNDS, MAX_ROUNDS, ENOUGH_SECONDS = 3, 15, 8.0
# Threads of the other side spin for a moment after their work.
SETTLE_SECONDS = 0.2

Row = dict[str, Any]


class Worker:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._process = process

    def call(self, *request: object) -> Row:
        assert self._process.stdin and self._process.stdout
        time.sleep(SETTLE_SECONDS)
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            sys.exit(f"error: {self._process.args!r} failed; its message is above")
        return dict(json.loads(line))


@contextlib.contextmanager
def started(python: str, module: str, case: str, scratch: str, *options: str) -> Iterator[Worker]:
    environment = os.environ | {
        # Compilation is timed, so no earlier run's may be found.
        "JAX_ENABLE_COMPILATION_CACHE": "false",
        "TORCHINDUCTOR_CACHE_DIR": f"{scratch}/inductor",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # All sides share one GPU.
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
        "TQDM_DISABLE": "1",
    }
    command = [python, "-m", "speed.worker", module, case, scratch, *options]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:
        yield Worker(process)


def faster_precision(peer: Worker, size: int) -> str:
    def seconds(precision: str) -> float:
        return float(min(peer.call(size, precision)["seconds"] for _ in range(3)))

    return min(("float32", "autocast"), key=seconds)


def summary(first: Row, calls: list[Row]) -> Row:
    seconds = [call["seconds"] for call in calls]
    return {
        "median": statistics.median(seconds),
        "min": min(seconds),
        "max": max(seconds),
        "first_call": first["seconds"],
        "peak_gib": calls[-1]["peak_gib"],
    }


def rows_of(name: str, scratch: str, machine: Row, with_compile: bool) -> Iterator[Row]:
    case, peer_python = CASES[name], os.environ["PEER_PYTHON"]
    sizes = case.on_gpu if machine["on_gpu"] else case.on_cpu
    sides = {"ours": [sys.executable, "ours"], "eager": [peer_python, "numpy_peers"]}
    if case.uses_torch:
        sides["eager"] = [peer_python, "torch_peers"]
        if with_compile:
            sides["compiled"] = [peer_python, "torch_peers", "compile"]
    precision: list[str] = []
    for size in sizes:
        # New processes for each size, so that the peak memory is its own.
        with contextlib.ExitStack() as stack:
            workers = {
                side: stack.enter_context(started(python, module, name, scratch, *options))
                for side, (python, module, *options) in sides.items()
            }
            if case.uses_torch and not precision:
                precision = [faster_precision(workers["eager"], size)]
            requests = {side: [size, *precision] for side in workers} | {"ours": [size]}
            first = {side: workers[side].call(*requests[side]) for side in workers}
            if name.endswith("_step"):  # The heap still grows in the second step.
                for side, worker in workers.items():
                    worker.call(*requests[side])
            # NumPy compiles nothing, so its first call counts.
            calls = {side: [] if case.uses_torch else [first[side]] for side in workers}
            while more_rounds(calls["eager"]):
                for side, worker in workers.items():
                    calls[side].append(worker.call(*requests[side]))
        times = {side: summary(first[side], calls[side]) for side in workers}
        ours = times["ours"]["median"]
        row = {
            "name": name,
            "size": f"{size} {case.unit}",
            "peer": ", ".join([case.peer, *precision]),
            "ratio": times["eager"]["median"] / ours,
            "rounds": len(calls["ours"]),
        }
        if "compiled" in times:
            row["ratio_to_compiled"] = times["compiled"]["median"] / ours
        if name in OPERATIONS:
            row["share_of_product_rate"] = OPERATIONS[name] * size / ours / machine["rate"]
        if (result := first["ours"]["result"]) is not None:
            row["difference"] = float(np.abs(np.subtract(result, first["eager"]["result"])).max())
        yield row | times


def more_rounds(calls: list[Row]) -> bool:
    short = sum(call["seconds"] for call in calls) < ENOUGH_SECONDS
    return len(calls) < (MAX_ROUNDS if short else MIN_ROUNDS)


def described(row: Row) -> str:
    lines = [f"{row['name']}, {row['size']}: {row['ratio']:.2f}x {row['peer']}"]
    lines += [
        "  {side:9}{median:8.3f} s ({min:.3f} to {max:.3f}), first call {first_call:.1f} s, "
        "peak {peak_gib:.1f} GiB".format(side=side, **row[side])
        for side in ("ours", "eager", "compiled")
        if side in row
    ]
    extras = ("ratio_to_compiled", "share_of_product_rate", "difference")
    facts = [f"{key.replace('_', ' ')} {row[key]:.3g}" for key in extras if key in row]
    return "\n".join([*lines, f"  {', '.join(facts)}"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print a list of rows")
    parser.add_argument("--data-root", help="holds Market-1501; otherwise pictures are drawn")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "speed.inputs", scratch, options.data_root or ""]
        prepared = subprocess.run(command, stdout=subprocess.PIPE, check=False)
        if prepared.returncode:
            sys.exit(prepared.returncode)
        machine = json.loads(prepared.stdout)
        print(f"{machine['device']}: {machine['rate'] / 1e12:.2f} TFLOP/s", file=sys.stderr)
        for name in options.only:
            for row in rows_of(name, scratch, machine, not options.no_compile):
                print(described(row), file=sys.stderr if options.json else sys.stdout, flush=True)
                rows.append(row)
    if options.json:
        print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
