import dataclasses
import json
import shutil

import numpy as np
import pytest
from helpers import contents, killed_after, revisions_of

import lreid_jax
from lreid_jax.model import changes, protocol
from lreid_jax.runtime.errors import LreidError
from lreid_jax.store import model_folder
from lreid_jax.training import checkpoints
from lreid_jax.training.loop import Trainer

ONE_STEP = {"max_steps": 1}


def test_c28_a_folder_without_its_manifest_is_damaged_and_not_new(model, drawn, tmp_path):
    lreid_jax.index(model, drawn / "mall/query", tmp_path / "g")
    for manifest, command in (
        (
            tmp_path / "g/gallery.json",
            lambda: lreid_jax.index(model, drawn / "mall/query", tmp_path / "g"),
        ),
        (
            model / "model.json",
            lambda: lreid_jax.learn(model, drawn / "station", "x", config="tiny"),
        ),
    ):
        manifest.unlink()
        before = contents(tmp_path)
        with pytest.raises(LreidError, match=f"damaged: {manifest.name} is missing"):
            command()
        assert contents(tmp_path) == before


def test_c28_a_first_write_that_was_killed_can_be_repeated(model, tmp_path):
    manifest = model_folder.read_manifest(model)
    for steps in range(100):
        folder = tmp_path / str(steps)

        def moved(blob, folder=folder):
            return dataclasses.replace(blob, folder=folder)

        own = [
            dataclasses.replace(x, file=moved(x.file), people=moved(x.people))
            for x in manifest.revisions
        ]
        new = {folder / name: x for name, x in contents(model).items() if name.endswith("tensors")}
        arguments = folder, None, dataclasses.replace(manifest, revisions=tuple(own)), new
        if killed_after(steps, lambda x=arguments: model_folder.commit(*x)):
            break
        if not (folder / "model.json").exists():
            model_folder.commit(*arguments)
        assert contents(folder) == contents(model)
    assert steps > 8


def test_c30_a_killed_removal_is_finished_by_the_same_command(model, tmp_path):
    seen = set()
    for steps in range(100):
        copy = shutil.copytree(model, tmp_path / str(steps) / "model")
        if killed_after(steps, lambda x=copy: lreid_jax.remove(x, "drawn_mall", yes=True)):
            break
        seen.add((len(lreid_jax.sites(copy)), len(list((copy / "sites").iterdir()))))
        if any(copy.parent.glob("*.learning/[!.]*")):
            lreid_jax.remove(copy, "drawn_mall", yes=True)
        kept = {revision.file.path for revision in revisions_of(copy)}
        assert {*(copy / "sites").iterdir()} == kept and len(kept) == 2
        assert not any(b"drawn_mall" in content for content in contents(copy.parent).values())
    assert seen == {(3, 3), (2, 3), (2, 2)}


def test_the_checkpoints_of_a_first_site_can_be_removed(drawn, tmp_path, monkeypatch):
    save = checkpoints.save
    monkeypatch.setattr(checkpoints, "save", lambda *x: (save(*x), 1 / 0))
    with pytest.raises(ZeroDivisionError):
        lreid_jax.learn(tmp_path / "m", drawn / "mall", "mall", config="tiny", overrides=ONE_STEP)
    (tmp_path / "m.learning/.notes").write_text("mine")

    lreid_jax.remove(tmp_path / "m", "mall", yes=True)

    assert contents(tmp_path) == {"m.learning/.notes": b"mine"}


def test_c32_a_damaged_site_is_named_and_the_others_still_work(model, drawn):
    path = lreid_jax.Model.open(model).revision("drawn_night").file.path
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 95 // 100].ljust(len(content), b"\0"))

    with pytest.raises(LreidError, match=f"{path.name} is missing or damaged"):
        lreid_jax.route(model, drawn / "mall/query")
    assert lreid_jax.evaluate(model, drawn / "mall", site="drawn_mall")["queries"] == 16
    lreid_jax.remove(model, "drawn_night", yes=True)
    assert lreid_jax.route(model, drawn / "mall/query")["site"] == "drawn_mall"


@pytest.mark.parametrize("text", ['{"format": 1}', '{"format": 2}', '{"format": 3}', "[]", ""])
def test_c32_an_empty_manifest_is_damaged(model, text):
    (model / "model.json").write_text(text)
    with pytest.raises(LreidError, match=r"model\.json is missing or damaged"):
        lreid_jax.sites(model)


@pytest.mark.parametrize("method", ["steady", "adalreid", "lwf"])
def test_c32_one_changed_byte_in_any_file_never_changes_an_answer(finished, tmp_path, rng, method):
    model = shutil.copytree(finished(method) / "model", tmp_path / "model")

    def answer():
        return lreid_jax.evaluate(model, "drawn_station", overrides={"drawn_people": 2})

    expected = answer()
    for name, content in contents(model).items():
        for place in rng.integers(
            len(content) or 1, size=100 if "json" in name else 2 * bool(content)
        ):
            changed = bytearray(content)
            changed[place] ^= 1 << rng.integers(8)
            (model / name).write_bytes(changed)
            try:
                assert answer() == expected and name in ("resnet.safetensors", "model.json")
            except LreidError as error:
                assert f"{name} is missing or damaged" in str(error)
        (model / name).write_bytes(content)


def test_c32_a_damaged_checkpoint_or_embedding_file_is_refused(model, drawn, tmp_path, rng):
    state = {"w": rng.normal(size=5000).astype(np.float32)}
    checkpoints.save(tmp_path / "stage", 1, state, {"loss": [1.5]})
    space = lreid_jax.embed(model, drawn / "mall/query", out=tmp_path / "stage.npz").space
    refused = 0
    for path in (
        *(x for x in (tmp_path / "stage").rglob("*") if x.is_file()),
        tmp_path / "stage.npz",
    ):
        content = path.read_bytes()
        place = len(content) - 600 if path.suffix == ".npz" else len(content) // 2
        path.write_bytes(
            content[:place] + bytes(x ^ 1 for x in content[place:][:1]) + content[place + 1 :]
        )
        try:
            np.testing.assert_equal(
                checkpoints.restore(tmp_path / "stage", 1, state), (state, {"loss": [1.5]})
            )
            assert (
                lreid_jax.embed(model, drawn / "mall/query", like=tmp_path / "stage.npz").space
                == space
            )
        except LreidError as error:
            refused += "damaged" in str(error)
        path.write_bytes(content)
    assert refused >= 3


def test_c55_an_open_model_follows_what_another_process_removes_and_learns(model, drawn):
    opened, crops = lreid_jax.Model.open(model), drawn / "mall/query"
    lreid_jax.embed(opened, crops, site="drawn_mall")

    lreid_jax.remove(model, "drawn_mall", yes=True)

    with pytest.raises(LreidError, match="unknown site 'drawn_mall'"):
        lreid_jax.embed(opened, crops, site="drawn_mall")
    assert lreid_jax.route(opened, crops)["site"] is None
    lreid_jax.learn(model, drawn / "mall", "mall", overrides=ONE_STEP)
    assert lreid_jax.route(opened, crops)["site"] == "mall"


def test_a_reader_starts_again_if_a_site_is_removed_under_it(model, drawn, monkeypatch):
    read, removed = model_folder.Blob.read, []

    def removing_first(blob, prefix=""):
        if prefix == "adapter." and not removed:
            removed.append(True)
            lreid_jax.remove(model, "drawn_street", yes=True)
        return read(blob, prefix)

    monkeypatch.setattr("lreid_jax.methods.adapters.each", lambda read, xs: [*map(read, xs)])
    monkeypatch.setattr(model_folder.Blob, "read", removing_first)
    assert [*lreid_jax.embed(model, drawn / "station/query").space.mixture] == [
        "drawn_mall",
        "drawn_night",
    ]


def test_a_sites_name_points_at_its_newest_revision_and_galleries_keep_theirs(
    model, drawn, tmp_path
):
    lreid_jax.index(model, drawn / "mall/gallery", tmp_path / "g")
    before = lreid_jax.search(model, drawn / "mall/query", tmp_path / "g")
    opened = lreid_jax.Model.open(model, ONE_STEP)
    first, data = (
        opened.revision("drawn_mall"),
        protocol.catalog_of(opened.settings).open("drawn_mall"),
    )

    report = protocol.for_training(data, opened.settings)
    changes.learn(opened, "drawn_mall", [report], Trainer("mall", tmp_path / "steps", 60))

    assert len(opened.sites) == 3 and opened.revision("drawn_mall").sha256 != first.sha256
    assert lreid_jax.embed(model, drawn / "mall/query").space.revisions == [
        opened.revision("drawn_mall").sha256
    ]
    assert lreid_jax.search(model, drawn / "mall/query", tmp_path / "g") == before
    lreid_jax.remove(model, "drawn_mall", yes=True)
    assert len(list((model / "sites").iterdir())) == 2


def test_the_manifest_keeps_how_it_was_trained_apart(model):
    record = json.loads((model / "model.json").read_text())
    training = json.dumps(record.pop("training"))
    assert all(word in training and word not in json.dumps(record) for word in ("curves", "epochs"))
