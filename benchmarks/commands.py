"""Times every command as a user types it, with the real backbone: a first call, then a second.

python benchmarks/commands.py [--config NAME] [--people N]
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# {call} tells the two calls' outputs apart. The first compiles, and the second finds that cached.
COMMANDS = (
    "--help",
    "draw drawn{call} --config.drawn_people={people}",
    "check drawn1/street",
    "prepare drawn1/street --out prepared{call}",
    "learn model{call} drawn1/street --name street --config {config} --config.max_steps=5",
    "sites model1",
    "route model1 {image}",
    "evaluate model1 drawn1/street",
    "embed model1 drawn1/street/gallery --out vectors{call}.npz",
    "index model1 drawn1/street/gallery --gallery gallery{call}",
    "search model1 {image} --gallery gallery1",
    "calibrate model1 drawn1/street --gallery gallery1 --false-accept 0.1",
    "unindex drawn1/street/gallery --gallery gallery{call}",
    "export model1 --site street --format transformers --out exported{call}",
    "remove model{call} street --yes",
    "sweep --config tiny --workdir sweep{call}",
    "report sweep1 --out report{call}",
)


def seconds(command: str, folder: Path) -> float:
    arguments = [str(Path(sys.executable).with_name("lreid")), *shlex.split(command)]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    start = time.perf_counter()
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"lreid {command} failed:\n{done.stderr}")
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--config", default="default")
    parser.add_argument("--people", type=int, default=16, help="to train on; each has 6 images")
    options = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as name:
        for command in COMMANDS:
            image = min(Path(name).glob("drawn1/street/query/*"), default=Path())
            values = {key: shlex.quote(str(x)) for key, x in (options | {"image": image}).items()}
            first, second = (seconds(command.format(call=n, **values), Path(name)) for n in (1, 2))
            print(f"{command.split()[0]:10}{first:6.1f} s{second:6.1f} s", flush=True)


if __name__ == "__main__":
    main()
