"""A checkpoint's arrays as one file for Orbax, which is hashed before anything parses it.

Orbax's own array store does not check its data, and prints tracebacks from its threads when a
disk is full or a file is cut short.
"""

import dataclasses
from typing import Any

import orbax.checkpoint as ocp

FILE = "arrays.safetensors"


class Handler(ocp.CheckpointHandler):
    def save(self, directory: Any, args: "Save") -> None:
        (directory / FILE).write_bytes(args.content)

    def restore(self, directory: Any, args: Any = None) -> bytes:
        return bytes((directory / FILE).read_bytes())


@ocp.args.register_with_handler(Handler, for_save=True)
@dataclasses.dataclass
class Save(ocp.args.CheckpointArgs):
    content: bytes


@ocp.args.register_with_handler(Handler, for_restore=True)
@dataclasses.dataclass
class Restore(ocp.args.CheckpointArgs):
    pass
