"""CSV lists of images, as spreadsheets and people save them."""

import collections
import csv
import difflib
import io
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Iterator

from etils import epath

from lreid_jax.data.images import files_in
from lreid_jax.data.site import MAX_IMAGES, PARTS, Entry, Site, loose_form, site_of
from lreid_jax.errors import LreidError, some
from lreid_jax.files import is_url

COLUMNS = ("path", "identity", "camera", "split")
SEPARATORS = ",;\t|"
MAX_LIST_BYTES = 2**30
MAX_LINES_ABOVE_HEADER = 100
# Ignoring one of these would silently change the scores.
LOOKALIKES = {
    "cam": "camera",
    "camid": "camera",
    "cam_id": "camera",
    "set": "split",
    "subset": "split",
}
INVISIBLE = re.compile(r"[\x00\u200b\ufeff]")
ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?E\+\d\d")

Row = tuple[int, list[str]]


def read_text(path: epath.Path) -> str:
    if path.stat().length > MAX_LIST_BYTES:
        raise LreidError(
            f"{path} is over the limit of {MAX_LIST_BYTES >> 30} GiB for a list; divide it"
        )
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LreidError(
            f"{path} is not UTF-8 text (byte {error.start}); save the list as 'CSV UTF-8'"
        ) from None
    if max(text.count("\n"), text.count("\r")) > MAX_IMAGES + MAX_LINES_ABOVE_HEADER:
        raise LreidError(f"{path} is over the limit of {MAX_IMAGES:,} rows for a list; divide it")
    return text


def _lines(text: str) -> io.StringIO:
    return io.StringIO(text, newline="")


def _rows(path: epath.Path, text: str, separator: str, skip: int) -> Iterator[Row]:
    lines = itertools.islice(_lines(text), skip, None)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield skip + reader.line_num, stripped
    except csv.Error as error:
        raise LreidError(
            f"{path}, line {skip + reader.line_num}: {error}; is a quote left open?"
        ) from None


def find_table(
    path: epath.Path, text: str, required: set[str]
) -> tuple[list[str], Iterator[Row]] | None:
    """The first header with the `required` columns, and the rows below it."""
    top = itertools.islice(_lines(text[: 2**20]), MAX_LINES_ABOVE_HEADER)
    for (index, line), separator in itertools.product(enumerate(top), SEPARATORS):
        for _, cells in _rows(path, line, separator, 0):
            header = [cell.casefold() for cell in cells]
            if required <= set(header):
                if twice := [column for column in COLUMNS if header.count(column) > 1]:
                    raise LreidError(f"{path} has two columns called {twice[0]}; remove one")
                rows = _rows(path, text, separator, index + 1)
                # Lists that were joined repeat their header.
                return header, (row for row in rows if row[1] != cells)
    return None


def image_path(cell: str) -> str:
    return cell if is_url(cell) else posixpath.normpath(cell.replace("\\", "/"))


def read_paths(path: epath.Path) -> list[str]:
    """The `path` column of a CSV list, or the lines of a plain one."""
    text = read_text(path)
    if table := find_table(path, text, {"path"}):
        column = table[0].index("path")
        cells = ["".join(cells[column : column + 1]) for _, cells in table[1]]
    else:
        cells = [line.strip().strip('"') for line in _lines(text)]
    return sorted({image_path(cell) for cell in cells if cell})


def read_list(path: epath.Path) -> Site:
    """A site from the columns path, identity and optionally camera and split."""
    table = find_table(path, read_text(path), {"path", "identity"})
    if table is None:
        raise LreidError(
            f"{path} has no header with the columns path and identity; its first row should read "
            "path,identity,camera,split (the last two are optional)"
        )
    header, rows = table
    unused = [column for column in header if column and column not in COLUMNS]
    _refuse_lookalikes(path, header, unused)
    width = max(index for index, column in enumerate(header) if column) + 1
    entries: dict[str, Entry] = {}
    lines: dict[str, list[int]] = collections.defaultdict(list)  # By what is wrong with them.
    for line, cells in rows:
        row = dict(zip(header, cells, strict=False))
        identity, camera = _label(row.get("identity", "")), _label(row.get("camera", ""))
        entry = Entry(
            image_path(row.get("path", "")),
            identity,
            camera or None,
            row.get("split", "").lower() or None,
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
        for column, value in (("camera", entry.camera), ("split", entry.part)):
            if value is None and column in header:
                lines[_blank(column)].append(line)
    for column, field in (("camera", "camera"), ("split", "part")):
        if not any(getattr(entry, field) for entry in entries.values()):
            lines.pop(_blank(column), None)  # An empty column is as good as none.
    site = site_of(path.stem, files_in(path.parent, []), entries.values(), "the list's split")
    faults = tuple(
        f"{path.name}, line {some(numbers)}: {fault}" for fault, numbers in lines.items()
    )
    notes = [f"ignored the column(s) {some(unused)}"] if unused else []
    return site.replace(faults=faults).noting(*notes, *_similar_labels(site))


def _label(cell: str) -> str:
    """Labels that look the same are the same, whatever spaces and accents are made of."""
    return " ".join(unicodedata.normalize("NFC", INVISIBLE.sub("", cell)).split())


def _blank(column: str) -> str:
    return f"no {column}, though other rows have one; fill it in or empty the whole column"


def _fault(entry: Entry) -> str | None:
    if entry.name == "." or not entry.identity:
        return "no path or no identity; fill it in or remove the row"
    if entry.part not in (None, *PARTS):
        return "the split is not train, query or gallery; correct it"
    if ROUNDED_NUMBER.fullmatch(entry.identity):
        return (
            "a spreadsheet rounded the identity to a form like 1.2E+11; format the column as text"
        )
    return None


def _refuse_lookalikes(path: epath.Path, header: list[str], unused: list[str]) -> None:
    for column in unused:
        close = difflib.get_close_matches(column, COLUMNS, n=1, cutoff=0.75)
        meant = LOOKALIKES.get(column) or "".join(close)
        if meant and meant not in header:
            raise LreidError(
                f"{path} has a column {column!r} but none called {meant}; rename it to {meant}, or "
                "remove it if it means something else"
            )


def _similar_labels(site: Site) -> Iterator[str]:
    for kind, labels in (("identities", site.identities), ("cameras", site.cameras or ())):
        spellings = collections.defaultdict(list)
        for label in sorted(set(labels)):
            spellings[loose_form(label)].append(label)
        if similar := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
            yield f"labels are text, so these count as different {kind}: {some(similar)}"
