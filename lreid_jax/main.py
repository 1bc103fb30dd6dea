"""Learns a sequence of domains and evaluates after each. The same command again resumes."""

import argparse
import sys
from collections.abc import Sequence

from lreid_jax import settings
from lreid_jax.cli.process import run_process
from lreid_jax.reporting.tables import results_text


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lreid_jax.main",
        description=__doc__,
        epilog="Change any setting with --config.NAME=VALUE, as in --config.data_root=DIR, "
        "--config.method=adalreid or --config.seed=1. docs/configs.md lists them.",
    )
    names = ", ".join(settings.shipped_configs())
    parser.add_argument("--config", required=True, help=f"a Python file, or one of: {names}")
    parser.add_argument(
        "--workdir", required=True, help="gets model/, results.json and report.html"
    )
    overrides, rest = settings.take_flags(arguments)
    options = parser.parse_args(rest)
    config = settings.load_config(options.config, overrides)

    from lreid_jax import lifelong

    print(results_text(lifelong.run(config, options.workdir)))
    return 0


if __name__ == "__main__":
    sys.exit(run_process(lambda: main(sys.argv[1:])))
