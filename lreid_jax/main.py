"""Learns a sequence of domains and evaluates after each. The same command again resumes."""

import argparse
import sys
from collections.abc import Sequence

from lreid_jax.cli.flags import PLUGIN, PLUGIN_HELP, take_flags
from lreid_jax.cli.process import run_process
from lreid_jax.experiments.reporting.tables import results_text
from lreid_jax.runtime import files
from lreid_jax.settings.loading import load_settings, shipped_configs


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="python -m lreid_jax.main",
        description=__doc__,
        epilog="Change any setting with --config.NAME=VALUE, as in --config.data_root=DIR, "
        "--config.method=adalreid or --config.seed=1. docs/configs.md lists them.",
    )
    names = ", ".join(shipped_configs())
    parser.add_argument("--config", required=True, help=f"a Python file, or one of: {names}")
    parser.add_argument(
        "--workdir",
        required=True,
        help="a folder or gs:// path; gets model/, results.json and report.html",
    )
    parser.add_argument(PLUGIN, metavar="FILE.py", help=PLUGIN_HELP)
    several = parser.add_argument_group("several hosts, each of which runs this command")
    several.add_argument("--distributed", action="store_true", help="on a TPU pod or under Slurm")
    several.add_argument("--coordinator", metavar="ADDRESS:PORT", help="elsewhere: that of host 0")
    several.add_argument("--hosts", type=int, metavar="N", help="how many there are")
    several.add_argument("--host", type=int, metavar="I", help="which one this is, from 0")
    overrides, rest = take_flags(arguments)
    options = parser.parse_args(rest)
    settings = load_settings(options.config).changed(overrides).require_used(overrides)
    workdir = files.named(options.workdir, "--workdir")

    from lreid_jax.experiments import lifelong
    from lreid_jax.runtime import hosts

    cluster = options.coordinator, options.hosts, options.host
    if options.distributed or cluster != (None, None, None):
        hosts.connect(*cluster)
    results = lifelong.run(settings, workdir)
    if hosts.is_writer():
        print(results_text(results))
    return 0


if __name__ == "__main__":
    sys.exit(run_process(lambda: main(sys.argv[1:])))
