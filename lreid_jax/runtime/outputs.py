"""Files that a command writes among the user's own, of which it must replace none."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from lreid_jax.runtime import files
from lreid_jax.runtime.errors import LreidError

DRAFTS = ".lreid-draft-"


def require_room(
    path: Path,
    is_ours: Callable[[Path], object] = lambda path: False,
    inputs: Iterable[files.PathLike] = (),
) -> None:
    """`path` must be new, or else an earlier output of the same kind that this call does not read.

    `is_ours` may raise anything on a file that is not.
    """
    if os.path.lexists(path):
        if any(os.path.realpath(name) == os.path.realpath(path) for name in inputs):
            raise LreidError(f"{path} is an input of this command; choose another name to write")
        try:
            ours = is_ours(path)
        except Exception:
            ours = False
        if not ours:
            raise LreidError(f"{path} already exists; remove it or choose another name")
    files.require_writable(path)


@contextlib.contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yields a name for the draft of `path`. All that is written there and beside it moves into
    place at the end, `path` last. What killed commands left in the same folder is deleted."""
    folder = path.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(path)
        with tempfile.TemporaryDirectory(prefix=DRAFTS, dir=folder) as name:
            scratch = Path(name)
            with files.locked(scratch):
                (drafts := scratch / "drafts").mkdir()
                yield drafts / path.name
                for draft in sorted(drafts.iterdir(), key=lambda x: x.name == path.name):
                    draft.replace(folder / draft.name)
    except (OSError, LreidError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if not isinstance(cause, OSError):
            raise
        raise files.write_failure(path, cause) from error


def _remove_abandoned(path: Path) -> None:
    files.remove_drafts(path.parent, re.escape(path.name))
    # The inner folder is made under the lock, so it is abandoned if the lock is free.
    for drafts in list(path.parent.glob(f"{DRAFTS}*/drafts")):
        with contextlib.suppress(LreidError, OSError), files.locked(drafts.parent, wait=False):
            shutil.rmtree(drafts.parent)
