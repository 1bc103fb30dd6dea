"""Lists of images: which column is which, and the labels in them."""

import collections
import difflib
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from etils import epath

from lreid_jax.data import parts
from lreid_jax.data.crops import files_in
from lreid_jax.data.dataset import Dataset, Entry, dataset_of
from lreid_jax.data.names import JUNK
from lreid_jax.data.tables import (
    CAMERA,
    IDENTITY,
    PATH,
    SPELLINGS,
    SPLIT,
    Row,
    column_called,
    read_table,
)
from lreid_jax.runtime.errors import LreidError, some
from lreid_jax.runtime.files import is_url

INVISIBLE = re.compile(r"[\x00\u200b\ufeff]")
ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")
JUNK_LABELS = (JUNK, f"{JUNK}.0")  # pandas writes the second if a column has gaps.
ROWS_LOOKED_AT = 100_000  # Where a column is told by its values.
HEADER_ADVICE = "its first row should read path,identity,camera,split (the last two are optional)"


def image_path(cell: str) -> str:
    return cell if is_url(cell) else posixpath.normpath(cell.replace("\\", "/"))


def read_paths(path: epath.Path) -> list[str]:
    """The paths of a list, whatever else it holds."""
    header, rows = read_table(path, {PATH})
    column = _titled(path, header, [PATH]).get(PATH, 0) if header else 0
    return sorted({image_path(cell) for _, cells in rows for cell in cells[column:][:1] if cell})


def read_list(path: epath.Path) -> Dataset:
    """A dataset from the columns path, identity and optionally camera and split."""
    header, rows = read_table(path, {PATH, IDENTITY})
    first = list(itertools.islice(rows, ROWS_LOOKED_AT))
    values = [{*own} - {""} for own in itertools.zip_longest(*(x for _, x in first), fillvalue="")]
    columns = _columns(path, header, values) if header else _columns_in_order(path, values)
    width = max(x for x, title in enumerate(header) if title) + 1 if header else len(columns)
    entries, faults = _entries(itertools.chain(first, rows), columns, width)
    kept, notes = parts.assigned([entry for entry in entries if entry.identity not in JUNK_LABELS])
    if junk := sum(entry.identity in JUNK_LABELS for entry in entries):
        notes.append(f"dropped {junk:,} junk images (identity -1)")
    titles = header or [f"column {number + 1}" for number in range(width)]
    if unused := [x for index, x in enumerate(titles) if x and index not in columns.values()]:
        notes.append(f"ignored the column(s) {some(unused)}")
    renamed = [f"{name} from {titles[x]}" for name, x in columns.items() if titles[x] != name]
    return (
        dataset_of(path.stem, files_in(path.parent, []), kept, "the list's split")
        .replace(faults=tuple(f"{path.name}, {fault}" for fault in faults))
        .replace(reading=", ".join(renamed) or None)
        .noting(*notes)
    )


def _titled(path: epath.Path, header: Sequence[str], wanted: Iterable[str]) -> dict[str, int]:
    """A column's own name goes before its other names."""
    columns: dict[str, int] = {}
    for name in wanted:
        found = [x for x, title in enumerate(header) if title == name]
        found = found or [x for x, title in enumerate(header) if column_called(title) == name]
        titles = [header[x] for x in found]
        if titles.count(name) > 1:
            raise LreidError(f"{path} has two columns called {name}; remove one")
        if len(found) > 1:
            raise LreidError(
                f"{path} has the columns {' and '.join(titles)}, each of which could be the "
                f"{name}; rename the right one to {name}"
            )
        if found:
            columns[name] = found[0]
    return columns


def _holds_parts(values: set[str]) -> bool:
    return bool(values) and all(map(parts.kinds_in, values))


def _columns(path: epath.Path, header: Sequence[str], values: Sequence[set[str]]) -> dict[str, int]:
    columns = _titled(path, header, SPELLINGS)
    if not {PATH, IDENTITY} <= {*columns}:
        raise _no_header(path)
    for index, title in enumerate(header):
        if index in columns.values():
            continue
        if index < len(values) and _holds_parts(values[index]):
            columns.setdefault(SPLIT, index)
        # Ignoring a mistyped column would silently change the scores.
        for meant in difflib.get_close_matches(title, {*SPELLINGS} - {*columns}, 1, cutoff=0.75):
            raise LreidError(
                f"{path} has a column {title!r} but none called {meant}; rename it to {meant}, or "
                "remove it if it means something else"
            )
    return columns


def _columns_in_order(path: epath.Path, values: Sequence[set[str]]) -> dict[str, int]:
    """Without a header: the path, the identity, perhaps the camera, and the split anywhere."""
    split = [index for index, own in enumerate(values) if index and _holds_parts(own)][:1]
    labels = [index for index in range(1, len(values)) if index not in split]
    if not 1 <= len(labels) <= 2:
        raise _no_header(path)
    if len(values[labels[-1]]) > len(values[labels[0]]):
        raise LreidError(
            f"{path} has no header, and its columns could be path, identity, camera, or else "
            "path, camera, identity, since the last has more values; add a header that says which"
        )
    named = [*zip((IDENTITY, CAMERA), labels, strict=False), *zip([SPLIT], split, strict=False)]
    return {PATH: 0, **dict(named)}


def _no_header(path: epath.Path) -> LreidError:
    return LreidError(f"{path} has no header with the columns path and identity; {HEADER_ADVICE}")


def _entries(
    rows: Iterator[Row], columns: dict[str, int], width: int
) -> tuple[list[Entry], list[str]]:
    entries: dict[str, Entry] = {}
    lines: dict[str, list[int]] = collections.defaultdict(list)  # By what is wrong with them.
    for line, cells in rows:
        row = {name: cells[index] for name, index in columns.items() if index < len(cells)}
        entry = Entry(
            image_path(row.get(PATH, "")),
            _label(row.get(IDENTITY, "")),
            _label(row.get(CAMERA, "")) or None,
            row.get(SPLIT, "").lower() or None,
        )
        fault = (
            "more cells than the header; put quotes around text with a separator"
            if any(cells[width:])
            else _fault(entry)
        )
        if not fault and entries.setdefault(entry.name, entry) != entry:
            fault = "the same path as an earlier row, with other labels; keep one"
        if fault:
            lines[fault].append(line)
            continue
        for column, value in ((CAMERA, entry.camera), (SPLIT, entry.part)):
            if value is None and column in columns:
                lines[_blank(column)].append(line)
    for column, field in ((CAMERA, "camera"), (SPLIT, "part")):
        if not any(getattr(entry, field) for entry in entries.values()):
            lines.pop(_blank(column), None)  # An empty column is as good as none.
    return list(entries.values()), [f"line {some(own)}: {fault}" for fault, own in lines.items()]


def _label(cell: str) -> str:
    """Labels that look the same are the same, whatever spaces and accents are made of."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", cell)).split())


def _blank(column: str) -> str:
    return f"no {column}, though other rows have one; fill it in or empty the whole column"


def _fault(entry: Entry) -> str | None:
    if entry.name == "." or not entry.identity:
        return "no path or no identity; fill it in or remove the row"
    if entry.part and not parts.kinds_in(entry.part):
        return "the split is not train, val, test, query or gallery; correct it"
    if ROUNDED_NUMBER.fullmatch(entry.identity):
        return (
            "a spreadsheet rounded the identity to a form like 1.2E+11; format the column as text"
        )
    return None
