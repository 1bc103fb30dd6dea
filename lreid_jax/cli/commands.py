"""The `lreid` commands: each parses its arguments, calls the function of its name and prints."""

import argparse
import json
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import lreid_jax
from lreid_jax.cli import output
from lreid_jax.cli.flags import PLUGIN, PLUGIN_HELP, take_flags, take_grid
from lreid_jax.cli.process import run_process
from lreid_jax.runtime.errors import LreidError

Argument = tuple[str, dict[str, Any]]


def argument(name: str, help: str, **options: Any) -> Argument:
    return name, {"help": help, **options}


SITE_HELP = (
    "a benchmark's folder or name, a folder tree of people, a folder of Market-style names, or a "
    "list with the columns path,identity[,camera][,split]; FOLDER@camera/person names the levels "
    "of a tree"
)
MODEL = argument("model", "a model folder", metavar="MODEL")
SITE = argument("site", SITE_HELP, metavar="SITE")
DATA = argument("data", SITE_HELP, metavar="SITE")
IMAGES = argument("images", "an image, a folder with its subfolders, or a list", metavar="IMAGES")
GALLERY = argument("--gallery", "the gallery's folder", metavar="DIR", required=True)
NAMED = argument("--site", "use this learned site, and skip recognition", metavar="N")
BATCH = argument("--batch-size", "images at a time (default: 32)", metavar="N", type=int)

SETTINGS_HELP = """\
Change a setting that this command uses with --config.NAME=VALUE (see docs/configs.md), as in:
  --config.camera_rule=false      count matches from the query's own camera too
  --config.skip_unreadable=true   leave out damaged images instead of stopping
  --config.data_root=DIR          where benchmarks are looked for by name
  --config.backbone=DIR           where the pretrained weights are, without the Hub"""


class Command(NamedTuple):
    help: str
    arguments: list[Argument]
    text: Callable[[Any], str]
    takes_settings: bool = True


COMMANDS = {
    "check": Command("find every problem of a site before training", [SITE], output.check),
    "learn": Command(
        "add a site to a model, creating the model if absent; the same command again resumes",
        [
            MODEL,
            SITE,
            argument("--name", "what the model calls this site", metavar="N", required=True),
            argument(
                "--config",
                "a config's name or file (default: the model's own, or `default`)",
                metavar="C",
            ),
            argument("--method", "the method of a new model (default: the config's)", metavar="M"),
        ],
        output.learn,
    ),
    "evaluate": Command(
        "score a model on a site's test people, in percent",
        [
            MODEL,
            DATA,
            NAMED,
            BATCH,
            argument(
                "--rerank", "apply k-reciprocal re-ranking", action="store_true", default=None
            ),
        ],
        output.evaluate,
    ),
    "embed": Command(
        "write the images' unit vectors, sorted by path",
        [
            MODEL,
            IMAGES,
            argument(
                "--out",
                "gets the arrays names, embeddings and space",
                metavar="F.npz",
                required=True,
            ),
            argument("--like", "embed into the space of this .npz file or gallery", metavar="PATH"),
            NAMED,
            BATCH,
        ],
        output.embed,
    ),
    "route": Command("say which site the images come from", [MODEL, IMAGES], output.route),
    "index": Command(
        "create or extend a gallery", [MODEL, IMAGES, GALLERY, NAMED, BATCH], output.gallery
    ),
    "unindex": Command(
        "erase images from a gallery",
        [
            argument(
                "paths", "indexed images or folders; they need not exist", metavar="PATH", nargs="+"
            ),
            GALLERY,
        ],
        output.gallery,
        takes_settings=False,
    ),
    "search": Command(
        "find the nearest gallery images",
        [
            MODEL,
            IMAGES,
            GALLERY,
            argument(
                "--top", "matches for each image (default: 10)", metavar="K", type=int, default=10
            ),
            argument("--picture", "also draw the matches", metavar="F.png"),
            BATCH,
        ],
        output.search,
    ),
    "calibrate": Command(
        'set a gallery\'s "no match" threshold from a labelled site of the same cameras',
        [
            MODEL,
            DATA,
            GALLERY,
            argument(
                "--false-accept",
                "the share of strangers' queries that may match, such as 0.01",
                metavar="RATE",
                type=float,
                required=True,
            ),
            NAMED,
            BATCH,
        ],
        output.gallery,
    ),
    "export": Command(
        "write one site's merged model for use elsewhere",
        [
            MODEL,
            argument("--site", "the learned site", metavar="N", required=True),
            argument("--format", "onnx, stablehlo or transformers", metavar="F", required=True),
            argument(
                "--out",
                "a new file, or a new folder for transformers",
                metavar="PATH",
                required=True,
            ),
        ],
        output.export,
    ),
    "sites": Command("list a model's sites", [MODEL], output.sites, takes_settings=False),
    "remove": Command(
        "delete a site from a model",
        [
            MODEL,
            argument("name", "the learned site", metavar="N"),
            argument("--yes", "really delete it", action="store_true"),
        ],
        lambda _: "Removed.",
        takes_settings=False,
    ),
    "sweep": Command(
        "run a config's table, or any grid of methods, settings and seeds; finished runs "
        "are skipped",
        [
            argument("--config", "a config's name or file", metavar="C", required=True),
            argument(
                "--workdir", "gets a folder per run, and the report", metavar="DIR", required=True
            ),
            argument("--methods", "as in lwf,aka, or all (default: the config's)", metavar="M,M"),
            argument("--seeds", "as in 0,1,2 (default: the config's)", metavar="N,N"),
            argument(
                "--vary",
                "try each value of a setting; for a list, repeat the flag for each whole list",
                metavar="NAME=A,B",
                action="append",
                default=[],
            ),
        ],
        output.comparison,
    ),
    "report": Command(
        "compare finished runs, with the mean and deviation over seeds",
        [
            argument("runs", "the work folder of a run or of a sweep", metavar="RUN", nargs="+"),
            argument(
                "--out", "gets report.html and the table as .md, .tex and .csv", metavar="DIR"
            ),
            argument(
                "--matches",
                "show so many queries of each test set with their matches: pictures of people",
                metavar="N",
                type=int,
                default=0,
            ),
        ],
        output.comparison,
    ),
    "prepare": Command(
        "write a site as a TFDS dataset, to train from a bucket",
        [SITE, argument("--out", "a new folder, local or gs://", metavar="DIR", required=True)],
        output.check,
    ),
    "draw": Command(
        "write four sites of drawn pedestrians to practise on",
        [argument("out", "a new folder", metavar="DIR")],
        "\n".join,
    ),
}
# Options that are short for a setting.
SHORTHANDS = {"batch_size": "embed_batch_size", "rerank": "rerank"}


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata

        print(f"lreid {metadata.version('lreid_jax')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lreid",
        description="Lifelong person re-identification: one model for site after site.",
        epilog="`lreid COMMAND --help` says more. For experiments: python -m lreid_jax.main",
    )
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="print the version"
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        own = commands.add_parser(
            name,
            help=command.help,
            description=f"{command.help[0].upper()}{command.help[1:]}.",
            epilog=SETTINGS_HELP if command.takes_settings else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        for flag, options in command.arguments:
            own.add_argument(flag, **options)
        own.add_argument(PLUGIN, metavar="FILE.py", help=PLUGIN_HELP)
        own.add_argument("--json", action="store_true", help="print only JSON on standard output")
    return parser


def dispatch(arguments: Sequence[str]) -> int:
    overrides, rest = take_flags(arguments)
    options = vars(_parser().parse_args(rest))
    name, as_json = options.pop("command"), options.pop("json")
    if options.pop("plugin"):  # `take_flags` has taken it, unless it was abbreviated.
        raise LreidError(f"write {PLUGIN} in full")
    for option, setting in SHORTHANDS.items():
        if (value := options.pop(option, None)) is not None:
            overrides[setting] = value
    if "vary" in options:
        options["vary"] = take_grid(options["vary"])
    if COMMANDS[name].takes_settings:
        options["overrides"] = overrides
    elif overrides:
        raise LreidError(f"`lreid {name}` takes no --config settings; leave them out")
    result = getattr(lreid_jax, name)(**options)
    if name == "embed":
        result = output.embedding_summary(result, options["out"])
    print(json.dumps(result) if as_json else COMMANDS[name].text(result))
    return 1 if name == "check" and result["errors"] else 0


def main() -> None:
    sys.exit(run_process(lambda: dispatch(sys.argv[1:])))
