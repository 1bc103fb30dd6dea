"""Text files with a row per image, as spreadsheets, scripts and people save them."""

import collections
import csv
import io
import itertools
import mimetypes
import re
from collections.abc import Iterator
from typing import NamedTuple

from etils import epath

from lreid_jax.data.crops import FORMATS, SUFFIXES, is_image, size_of
from lreid_jax.data.dataset import MAX_IMAGES
from lreid_jax.runtime.errors import LreidError

PATH, IDENTITY, CAMERA, SPLIT = "path", "identity", "camera", "split"
# Each column's other names, without their spaces, underscores and hyphens.
SPELLINGS = {
    PATH: "(image|img|crop|file)(path|file|name|filename)?|fname|relpath",
    IDENTITY: "(person|subject|identity|global)(id)?|id|pid|label|class",
    CAMERA: "cam(era)?(id|name)?|cid",
    SPLIT: "split|set|subset|partition",
}
SEPARATORS = ",;\t|"
MAX_LIST_BYTES = 2**30
MAX_LINES_ABOVE_HEADER = 100
IMAGE_SUFFIX = "|".join(map(re.escape, SUFFIXES))
# What to do with a file that is no list, by its media type or its suffix.
OTHER_FILES = {
    r"xls|spreadsheet|excel|\.ods|\.numbers": "a spreadsheet; save it as 'CSV UTF-8'",
    r"zip|\btar\b|\.(t?gz|bz2|xz|7z|rar)$": "an archive; unpack it and give the folder",
    r"^video/|\.mkv$": "a video; cut the people out of its frames, and give those crops",
    f"({IMAGE_SUFFIX})$": "a single image; give a folder of them or a list",
    "^image/": f"a picture of a kind that is not read; convert it to one of {', '.join(FORMATS)}",
    r"\.(json|xml|pdf|docx?|mat|np[yz]|parquet|h5|pkl)$": "no list of images; give a CSV file",
}
# A path, which may hold spaces, and what follows it.
HEADLESS_ROW = re.compile(
    rf'"?(?P<path>.+?(?:{IMAGE_SUFFIX}))"?(?:\s*(?P<mark>[\s,;|])(?P<rest>.*))?', re.IGNORECASE
)

Row = tuple[int, list[str]]  # The line's number and its cells.


class Table(NamedTuple):
    header: list[str] | None
    rows: Iterator[Row]


def column_called(title: str) -> str | None:
    plain = re.sub(r"[\s_-]", "", title.casefold().lstrip("#"))
    fitting = (x for x, others in SPELLINGS.items() if re.fullmatch(f"{x}|{others}", plain))
    return next(fitting, None)


def read_table(path: epath.Path, required: set[str]) -> Table:
    """The first header with the `required` columns and the rows below it, or else all rows."""
    text = _read_text(path)
    top = itertools.islice(_lines(text[: 2**20]), MAX_LINES_ABOVE_HEADER)
    for (index, line), separator in itertools.product(enumerate(top), SEPARATORS):
        for _, cells in _rows(path, line, separator, 0):
            titles = [cell.casefold() for cell in cells]
            if not required <= set(map(column_called, titles)):
                continue
            # Lists that were joined repeat their header.
            rows = (row for row in _rows(path, text, separator, index + 1) if row[1] != cells)
            first = list(itertools.islice(rows, 1))
            # A title such as "Images" is no header.
            images_follow = all(any(is_image(x.rpartition("/")[2]) for x in r[1]) for r in first)
            if PATH in titles or images_follow:
                return Table(titles, itertools.chain(first, rows))
    return _headless(text)


def _headless(text: str) -> Table:
    """Lines of a path and its labels. A header counts here if spaces separate its titles."""
    lines = ((number, line.strip()) for number, line in enumerate(_lines(text), start=1))
    rows = (
        (number, _cells(line), line.startswith("#"))
        for number, line in lines
        if line.strip(SEPARATORS)
    )
    above: collections.deque[Row] = collections.deque(maxlen=MAX_LINES_ABOVE_HEADER)
    for number, cells, comment in rows:
        if not comment and HEADLESS_ROW.fullmatch(cells[0]):
            titles = re.split(r"[\s,;|]+", above[-1][1][0].lstrip("# ").casefold()) if above else []
            is_header = len(titles) == len(cells) > 1
            rest = ((number, cells) for number, cells, comment in rows if not comment)
            return Table(titles if is_header else None, itertools.chain([(number, cells)], rest))
        above.append((number, cells))
    return Table(None, iter(above))


def _cells(line: str) -> list[str]:
    whole = line.strip('"')
    match = None if is_image(whole.rpartition("/")[2]) else HEADLESS_ROW.fullmatch(line)
    if match is None or match["mark"] is None:
        return [whole]
    rest, mark = match["rest"].strip(), match["mark"]
    if mark == " " and rest[:1] in tuple(SEPARATORS):
        mark, rest = rest[0], rest[1:]
    cells = next(csv.reader([rest.rstrip(mark)], delimiter=mark, skipinitialspace=True))
    return [match["path"], *(cell.strip() for cell in cells)]


def _read_text(path: epath.Path) -> str:
    kind = f"{mimetypes.guess_type(path.name)[0]} {path.suffix.lower()}"
    for pattern, advice in OTHER_FILES.items():
        if re.search(pattern, kind):
            raise LreidError(f"{path} is {advice}")
    if size_of(path) > MAX_LIST_BYTES:
        raise LreidError(
            f"{path} is over the limit of {MAX_LIST_BYTES >> 30} GiB for a list; divide it"
        )
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise LreidError(
            f"{path} is not UTF-8 text (byte {error.start}); if it is a list, save it as "
            "'CSV UTF-8', or else give a folder of images"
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
