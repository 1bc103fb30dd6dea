import contextlib
import os
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import contents, killed_after, unit

import lreid_jax
from lreid_jax.inference import search as searching
from lreid_jax.runtime.errors import LreidError
from lreid_jax.store import gallery, segments
from lreid_jax.store.embeddings import Space
from lreid_jax.store.entries import Entry

SPACE = Space("abc", {"shop": [1.0]}, "shop")


def add(folder, names, vectors):
    with gallery.writing(folder, SPACE) as writer:
        return writer.add([Entry(str(name)) for name in names], vectors)


def search(folder, queries, top=1000):
    with gallery.reading(folder) as stored:
        found = searching.nearest_entries(stored, queries, top)
    return [[(entry.name, score) for entry, score in own] for own in found]


def names_in(folder):
    with gallery.reading(folder) as stored:
        return sorted(entry.name for entry in stored.entries().values())


def on_disk(folder):
    return b"".join(contents(folder).values())


@pytest.mark.parametrize("seed", range(4))
def test_any_history_searches_like_one_matrix(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(segments, "SEGMENT_ROWS", 16)
    monkeypatch.setattr(searching, "QUERIES_AT_ONCE", 2)
    monkeypatch.setattr(searching, "XLA_FROM_MULTIPLY_ADDS", seed % 2 * 10**10)
    rng, expected = np.random.default_rng(seed), {}
    for _ in range(12):
        names = [f"/n{i}" for i in rng.choice(80, rng.integers(1, 25), replace=False)]
        vectors = rng.choice(np.float32([-0.5, 0.5]), (len(names), 4))  # Exact, with many ties.
        assert add(tmp_path, names, vectors) == len(expected.keys() & {*names})
        expected = {k: v for k, v in expected.items() if k not in names}
        expected |= zip(names, vectors, strict=True)
        gone = {str(name) for name in rng.choice(list(expected), 3)} - {names[0]}
        assert lreid_jax.unindex(gone, tmp_path)["removed"] == len(gone)
        expected = {k: v for k, v in expected.items() if k not in gone}
    queries = rng.choice(np.float32([-0.5, 0.5]), (3, 4))

    for top in (1, 5, 20, 500):
        for query, found in zip(queries, search(tmp_path, queries, top), strict=True):
            scores = ((name, query @ x) for name, x in expected.items())
            assert found == sorted(scores, key=lambda match: -match[1])[:top]


def test_an_entry_keeps_its_camera_track_time_and_box(tmp_path, rng):
    entries = [
        Entry("/a", None, "door", "007", "2027-01-04T10:00:00", (1, 2, 3.5, 4)),
        Entry(os.fsdecode(b"/\xff"), time=1.5),
    ]
    with gallery.writing(tmp_path, SPACE) as writer:
        writer.add(entries, unit(rng.normal(size=(2, 4))))
    with gallery.reading(tmp_path) as stored:
        assert list(stored.entries().values()) == entries


def test_adding_one_entry_leaves_few_files_and_reads_no_full_one(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(segments, "SEGMENT_ROWS", 100)
    add(tmp_path, [f"/old/{n}" for n in range(300)], unit(rng.normal(size=(300, 4))))
    for path in tmp_path.glob("*.npy"):
        path.write_bytes(b"reading this would fail")
    for index in range(64):
        add(tmp_path, [f"/{index}"], unit(rng.normal(size=(1, 4))))
    assert len(names_in(tmp_path)) == 364 and len(list(tmp_path.glob("*.npy"))) <= 3 + 6


def test_erased_entries_leave_the_disk(tmp_path, rng):
    names = [f"/{rng.choice(['anna', 'bo'])}/{n}" for n in rng.permutation(3000)]
    vectors = unit(rng.normal(size=(3000, 8)))
    add(tmp_path, names, vectors)

    lreid_jax.unindex("/anna", tmp_path)

    stored = on_disk(tmp_path)
    assert b"anna" not in stored
    assert [x.tobytes() in stored for x in vectors] == [name.startswith("/bo") for name in names]


def test_c28_c30_a_kill_at_any_moment_leaves_a_whole_gallery_and_the_repeat_finishes(tmp_path, rng):
    vectors, seen = unit(rng.normal(size=(2, 8))), set()
    for steps in range(100):
        folder = tmp_path / str(steps)
        added = killed_after(steps, lambda x=folder: add(x, ["/anna", "/bo"], vectors))
        add(folder, ["/anna", "/bo"], vectors)
        if not (erased := killed_after(steps, lambda x=folder: lreid_jax.unindex("/anna", x))):
            seen.add(tuple(name for name, _ in search(folder, vectors[:1])[0]))
            lreid_jax.unindex("/anna", folder)
        assert b"anna" not in on_disk(folder) and vectors[0].tobytes() not in on_disk(folder)
        assert names_in(folder) == ["/bo"] and len(list(folder.iterdir())) == 4
        if added and erased:
            break
    assert seen == {("/anna", "/bo"), ("/bo",)}


def test_c31_no_link_keeps_an_erased_image_in_the_gallery(tmp_path, rng):
    (tmp_path / "crops").mkdir(), (tmp_path / "picked").mkdir(), (tmp_path / "crops/a").touch()
    (tmp_path / "link").symlink_to("crops"), (tmp_path / "picked/b").symlink_to("../crops/a")
    names = [tmp_path / name for name in ("crops/a", "link/a", "picked/b", "crops2/a")]
    for place in ("crops", "link", "picked/b"):
        add(tmp_path / "g", names, unit(rng.normal(size=(4, 4))))
        assert lreid_jax.unindex(tmp_path / place, tmp_path / "g")["removed"] == 3
    add(tmp_path / "g", names, unit(rng.normal(size=(4, 4))))
    (tmp_path / "link").unlink(), shutil.rmtree(tmp_path / "crops")
    lreid_jax.unindex(str(tmp_path / "crops"), tmp_path / "g")
    assert names_in(tmp_path / "g") == [str(names[3])]


def test_c53_a_changed_byte_or_a_lost_name_never_gives_another_answer(tmp_path, rng):
    vectors = unit(rng.normal(size=(40, 8)))
    add(tmp_path, [f"/crops/{n}.jpg" for n in range(40)], vectors)
    expected, refused = search(tmp_path, vectors[:2]), set()
    for name, content in contents(tmp_path).items():
        for place in rng.permutation(np.flatnonzero(np.frombuffer(content, np.uint8)))[:150]:
            changed = bytearray(content)
            changed[place] ^= 1 << rng.integers(8)
            (tmp_path / name).write_bytes(changed)
            try:
                assert search(tmp_path, vectors[:2]) == expected
            except LreidError as error:
                assert "damaged" in str(error)
                refused.add(name)
        (tmp_path / name).write_bytes(content)
    assert len(refused) == 3

    with contextlib.closing(sqlite3.connect(tmp_path / "entries.sqlite")) as database, database:
        database.execute("DELETE FROM entries WHERE id = 30")
    with pytest.raises(LreidError, match=r"entries\.sqlite is missing or damaged"):
        search(tmp_path, vectors[:1], 1)


def test_c54_a_gallery_moves_with_its_images(model, drawn, tmp_path):
    shutil.copytree(drawn / "mall/query", tmp_path / "a/crops")
    lreid_jax.index(model, tmp_path / "a/crops", tmp_path / "a/g")
    for relocate, home in ((shutil.move, tmp_path / "deeper/b"), (shutil.copytree, tmp_path / "c")):
        relocate(tmp_path / ("a" if home.name == "b" else "deeper/b"), home)
        rows = lreid_jax.search(model, home / "crops", home / "g", top=1)
        assert [row["match"] for row in rows] == sorted(map(str, (home / "crops").iterdir()))
        summary = lreid_jax.index(model, home / "crops", home / "g")
        assert (summary["replaced"], summary["entries"]) == (16, 16)

    alone = shutil.move(tmp_path / "c/g", tmp_path / "g")
    assert names_in(alone) == sorted(map(str, (tmp_path / "c/crops").iterdir()))
    shutil.rmtree(tmp_path / "deeper/b/crops")
    moved = shutil.move(tmp_path / "deeper/b", tmp_path / "without images")
    assert lreid_jax.unindex(moved / "crops", moved / "g")["entries"] == 0


WRITER = """
import pathlib, sys, numpy as np
from lreid_jax.store import gallery
from lreid_jax.store.entries import Entry
folder, role = pathlib.Path(sys.argv[1]), sys.argv[2]
for n in range(40):
    with gallery.writing(folder) as writer:
        if role == "old":
            writer.erase([f"/old/{n}"])
        else:
            writer.add([Entry(f"/{role}/{n}")], np.float32([[0, 1]]))
"""


def test_c52_readers_never_fail_and_writers_wait_their_turn(tmp_path):
    vectors = np.float32([[1, 0]] + [[0, -1]] * 40)
    add(tmp_path, ["/stays", *(f"/old/{n}" for n in range(40))], vectors)
    roles = ("a", "b", "old")
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, x]) for x in roles]
    searches = 0
    while searches < 300 or any(writer.poll() is None for writer in writers):
        ((first, *others),) = search(tmp_path, np.float32([[0.8, 0.6]]))
        assert first[0] == "/stays"
        assert all((score < 0) == name.startswith("/old") for name, score in others)
        searches += 1
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert len(names_in(tmp_path)) == 81


def test_c52_threads_that_share_a_model_each_get_their_own_site(model, drawn, tmp_path):
    opened, crops = lreid_jax.Model.open(model), drawn / "mall/query"

    def work(site):
        lreid_jax.index(opened, crops, tmp_path / site, site=site)
        return lreid_jax.embed(opened, crops, site=site).embeddings.tobytes()

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(work, opened.sites * 6))
    assert together == [*map(work, opened.sites)] * 6 and len({*together}) == 3


def test_other_folders_and_later_formats_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(LreidError, match="holds other files"):
        gallery.exists(tmp_path)
    (tmp_path / "gallery.json").write_text('{"format": 3}')
    with pytest.raises(LreidError, match="upgrade"):
        names_in(tmp_path)
