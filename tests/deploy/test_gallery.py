import itertools
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, unit

from lreid_jax.deploy import gallery as galleries
from lreid_jax.deploy.embeddings import Space
from lreid_jax.deploy.gallery import Gallery
from lreid_jax.errors import LreidError

SPACE = Space("abc", {"shop": [1.0]}, "shop")


@pytest.mark.parametrize("seed", range(5))
def test_any_history_searches_like_one_matrix(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(galleries, "SEGMENT_ROWS", 16)
    rng, gallery, expected = np.random.default_rng(seed), Gallery(tmp_path, SPACE), {}
    for _ in range(12):
        names, gone = (
            [f"n{i}" for i in rng.choice(80, rng.integers(1, n), replace=False)] for n in (25, 8)
        )
        vectors = rng.choice(np.float32([-0.5, 0.5]), (len(names), 4))  # Exact, with many ties.
        expected = {k: v for k, v in expected.items() if k not in (*names, *gone)} | dict(
            zip(names, vectors, strict=True)
        )
        gallery = gallery.changed(gone, names, vectors)
    queries = rng.choice(np.float32([-0.5, 0.5]), (3, 4))

    for top in (1, 20, 500):
        for query, found in zip(queries, Gallery.open(tmp_path).search(queries, top), strict=True):
            assert (
                found
                == sorted(((name, query @ x) for name, x in expected.items()), key=lambda m: -m[1])[
                    :top
                ]
            )


def test_single_additions_leave_few_files(tmp_path, rng):
    gallery = Gallery(tmp_path, SPACE)
    for index in range(64):
        gallery = gallery.changed(names=[str(index)], vectors=unit(rng.normal(size=(1, 4))))
    assert len(gallery) == 64 and len(list(tmp_path.glob("*.npy"))) <= 6


def test_a_removed_entry_is_erased_from_the_disk(tmp_path, rng):
    vectors = unit(rng.normal(size=(2, 8)))
    Gallery(tmp_path, SPACE).changed(names=["anna", "bo"], vectors=vectors).changed(remove=["anna"])
    stored = b"".join(contents(tmp_path).values())
    assert (
        b"anna" not in stored
        and vectors[0].tobytes() not in stored
        and vectors[1].tobytes() in stored
    )


class Killed(BaseException):
    pass


def test_a_kill_at_any_file_operation_leaves_the_old_or_the_new_gallery(tmp_path, monkeypatch, rng):
    vectors, seen = unit(rng.normal(size=(3, 4))), set()

    def dying(operation, ticks):
        def call(*arguments):
            if next(ticks) >= 0:
                raise Killed
            return operation(*arguments)

        return call

    for allowed in range(8):
        folder, ticks = tmp_path / str(allowed), itertools.count(-allowed)
        gallery = Gallery(folder, SPACE).changed(names=["a", "b"], vectors=vectors[:2])
        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(Path, "replace", dying(Path.replace, ticks))
            patch.setattr(Path, "unlink", dying(Path.unlink, ticks))
            gallery.changed(names=["c"], vectors=vectors[2:])
        seen.add(
            "".join(sorted(name for name, _ in Gallery.open(folder).search(vectors[:1], 9)[0]))
        )
        Gallery.open(folder).changed(names=["c"], vectors=vectors[2:])
        assert len(list(folder.iterdir())) == 3
    assert seen == {"ab", "abc"}


def test_other_folders_and_later_formats_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(LreidError, match="holds other files"):
        Gallery.find(tmp_path)
    (tmp_path / "gallery.json").write_text('{"format": 2}')
    with pytest.raises(LreidError, match="upgrade"):
        Gallery.open(tmp_path)
