"""Small trees in each benchmark's documented layout."""

import h5py
import numpy as np
import pytest
from helpers import save_noise, write_tree
from PIL import Image
from scipy.io import savemat

import lreid_jax
from lreid_jax.data import orders, splitting
from lreid_jax.data.catalog import Catalog, open_path
from lreid_jax.data.checks import check_dataset
from lreid_jax.model.protocol import load_protocol
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings.loading import load_settings


def three_folders(
    root, name, folders=("bounding_box_train", "query", "bounding_box_test"), first_test=11
):
    """Ten people train with four images each; two test with one query and two gallery images."""
    tested = (first_test, first_test + 1)
    for folder, people, shots in zip(
        folders, (range(1, 11), tested, tested), (range(4), [4], (5, 7)), strict=True
    ):
        write_tree(
            root / folder, [name.format(p=p, c=s % 2 + 1, s=s) for p in people for s in shots]
        )


def market(root):
    three_folders(root / "a/b", "{p:04d}_c{c}s1_00000{s}_01.jpg")
    write_tree(root / "a/b", ["gt_bbox/0001_c1s1_000001_00.jpg", "images/0000_c1s1_000009_00.jpg"])


def duke(root):
    three_folders(root / "d", "{p:04d}_c{c}_f000000{s}.jpg")


def msmt(root, version=1):
    base = root / f"MSMT17_V{version}"
    for part, people, shots in (
        ("train", 10, range(4)),
        ("val", 10, [6]),
        ("query", 2, [4]),
        ("gallery", 2, (5, 7)),
    ):
        side = "train" if part in ("train", "val") else "test"
        rows = [
            (f"{p:04d}/{p:04d}_00{s}_{s % 2 + 14}_0303noon_0008_0.jpg", p)
            for p in range(people)
            for s in shots
        ]
        write_tree(base / (side if version == 1 else f"mask_{side}_v2"), [name for name, _ in rows])
        (base / f"list_{part}.txt").write_text(
            "".join(f"{name} {person}\r\n" for name, person in rows)
        )


def structs(fields, rows):
    return np.array([rows], dtype=[(field, object) for field in fields])


def cells(items):
    array = np.empty((len(items), 1), object)
    for index, item in enumerate(items):
        array[index, 0] = item
    return array


def sysu_annotations(root):
    """Returns each (person, scene). Person 20 has too few crops to train on."""
    inside, box = root / "annotation/test/train_test", np.array([[2, 1, 4, 9]], np.uint16)
    inside.mkdir(parents=True)
    scenes = {p: [10 * p + s for s in range(4 if p <= 10 else 3)] for p in (*range(1, 13), 20)}
    shown = {
        p: structs(("imname", "idlocate", "ishard"), [(f"s{s}.jpg", box, 0) for s in own])
        for p, own in scenes.items()
    }
    train = [
        structs(("idname", "nAppear", "scene"), [(f"p{p}", len(scenes[p]), shown[p])])
        for p in (*range(1, 11), 20)
    ]
    tests = [
        (
            structs(
                ("imname", "idlocate", "ishard", "idname"), [(f"s{10 * p}.jpg", box, 0, f"p{p}")]
            ),
            structs(
                ("imname", "idlocate"),
                [*((f"s{s}.jpg", box) for s in scenes[p][1:]), ("s10.jpg", np.zeros((1, 0)))],
            ),
        )
        for p in (11, 12)
    ]
    savemat(inside / "Train.mat", {"Train": cells(train)})
    savemat(inside / "TestG50.mat", {"TestG50": structs(("Query", "Gallery"), tests)})
    return [(p, s) for p, own in scenes.items() for s in own]


def sysu_raw(root):
    write_tree(root / "raw/Image/SSM", [f"s{s}.jpg" for _, s in sysu_annotations(root / "raw")])


def sysu_named_crops(root):
    write_tree(
        root / "x/cropped_images", [f"p{p}_s{s}_1.jpg" for p, s in sysu_annotations(root / "x")]
    )


def sysu_own_folders(root):
    three_folders(
        root / "cuhksysu4reid",
        "{p:05d}_s{s}_0000001_0.jpg",
        ("train", "query", "gallery"),
        first_test=0,
    )
    write_tree(
        root / "cuhksysu4reid", ["combine/00001_s1_0000001_0.jpg", "train/00077_s1_0000001_0.jpg"]
    )


def cuhk03_protocol(root, boxes):
    rows = [
        (pair, person, slot) for pair in (1, 2) for person in range(1, 7) for slot in (1, 2, 6, 7)
    ]
    names = [f"{pair}_{person:03d}_{1 + (slot > 5)}_{slot:02d}.png" for pair, person, slot in rows]
    split = {"train_idx": np.arange(1, 41), "query_idx": [41, 45], "gallery_idx": [43, 44, 47, 48]}
    root.mkdir(parents=True, exist_ok=True)
    variables = {
        "filelist": cells(names),
        **{key: np.array(x, np.uint16)[:, None] for key, x in split.items()},
    }
    savemat(root / f"cuhk03_new_protocol_config_{boxes}.mat", variables)
    return dict(zip(names, rows, strict=True))


def cuhk03_extracted(root):
    for boxes in ("detected", "labeled"):
        write_tree(root / "c" / f"images_{boxes}", cuhk03_protocol(root / "c", boxes))


def cuhk03_archive(root):
    rows = cuhk03_protocol(root / "c", "detected")
    (root / "c/cuhk03_release").mkdir()
    with h5py.File(root / "c/cuhk03_release/cuhk-03.mat", "w") as file:
        tables = [file.create_dataset(f"pair{pair}", (10, 6), h5py.ref_dtype) for pair in range(2)]
        file.create_dataset("detected", (1, 2), h5py.ref_dtype)[0] = [table.ref for table in tables]
        for name, (pair, person, slot) in rows.items():
            pixels = np.asarray(Image.open(save_noise(root / ".expected" / name)))
            tables[pair - 1][slot - 1, person - 1] = file.create_dataset(name, data=pixels.T).ref


def cuhk03_folders(root):
    for boxes in ("detected", "labeled"):
        three_folders(root / "np" / boxes, "{p:04d}_c{c}_{s}.png")


def viper(root):
    write_tree(
        root / "VIPeR",
        [f"cam_{c}/{3 * p:03d}_{a}.bmp" for p in range(8) for c, a in (("a", 45), ("b", 90))],
    )


def prid(root):
    people = {"a": (1, 2, 3, 4, 201), "b": (1, 2, 3, 4, 201, 202)}
    write_tree(
        root / "prid_2011/single_shot",
        [f"cam_{c}/person_{p:04d}.png" for c in "ab" for p in people[c]],
    )


def grid(root):
    write_tree(root / "g/probe", [f"{p:04d}_1_25004_1.jpeg" for p in range(1, 7)])
    write_tree(
        root / "g/gallery", [f"{p:04d}_2_{n}_1.jpeg" for n, p in enumerate((0, 0, *range(1, 7)))]
    )


def grid_official(root):
    grid(root)
    splits = [
        structs(("p", "g", "idxtrain"), [(0, 0, np.array([[1, 2 + k % 5]]))]) for k in range(10)
    ]
    savemat(root / "g/features_and_partitions.mat", {"trainIdxAll": cells(splits).T})


def ilids(root):
    write_tree(
        root / "i/Persons", [f"{p:04d}{s:03d}.jpg" for p in range(1, 8) for s in range(1, 4)]
    )


def cuhk01(root):
    write_tree(
        root / "CUHK01/campus", [f"{p:04d}{s:03d}.png" for p in range(1, 6) for s in range(1, 5)]
    )


def cuhk02(root):
    write_tree(
        root / "Dataset",
        [
            f"P{n}/cam{c}/{p:03d}_{s}.png"
            for n in range(1, 6)
            for c in (1, 2)
            for p in (1, 2)
            for s in (1, 2)
        ],
    )


def sensereid(root):
    write_tree(
        root / "SenseReID",
        ["test_probe/00001_0.jpg", "test_gallery/00001_1.jpg", "test_gallery/00002_1.jpg"],
    )


def crl_official(root):
    three_folders(root / "mix/MIX", "{p:04d}_0_0{c}_00{s}.jpg", ("train", "query", "gallery"))
    (root / "mix/MIX/split_5_step.txt").write_text(
        "".join(f"step {k}: [{k}, {11 - k}]\n" for k in range(1, 6))
    )


USUAL = [(10, 40), (2, 2), (2, 4)]
LAYOUTS = [
    ("market1501", market, USUAL, 1),
    ("market1501_500k", market, [(10, 40), (2, 2), (3, 5)], 1),
    ("dukemtmc", duke, USUAL, 1),
    ("msmt17", msmt, USUAL, 1),
    ("msmt17", lambda root: msmt(root, 2), USUAL, 1),
    ("msmt17_with_val", msmt, [(10, 50), (2, 2), (2, 4)], 1),
    ("cuhk_sysu", sysu_raw, USUAL, 1),
    ("cuhk_sysu", sysu_own_folders, USUAL, 1),
    ("cuhk_sysu", lambda root: three_folders(root / "CUHK-SYSU", "{p:04d}_c1_{s}.jpg"), USUAL, 1),
    ("cuhk_sysu", sysu_named_crops, USUAL, 1),
    ("cuhk03", cuhk03_archive, USUAL, 1),
    ("cuhk03", cuhk03_extracted, USUAL, 1),
    ("cuhk03", cuhk03_folders, USUAL, 1),
    ("cuhk03_labeled", cuhk03_extracted, USUAL, 1),
    ("cuhk03_labeled", cuhk03_folders, USUAL, 1),
    ("viper", viper, [(4, 8), (4, 4), (4, 4)], 20),
    ("prid", prid, [(2, 4), (2, 2), (4, 4)], 10),
    ("grid", grid, [(3, 6), (3, 3), (4, 5)], 10),
    ("grid", grid_official, [(2, 4), (4, 4), (5, 6)], 10),
    ("ilids", ilids, [(3, 9), (4, 4), (4, 4)], 10),
    ("cuhk01", cuhk01, [(2, 8), (3, 6), (3, 6)], 20),
    ("cuhk02", cuhk02, [(8, 32), (2, 4), (2, 4)], 1),
    ("sensereid", sensereid, [(0, 0), (1, 1), (2, 2)], 1),
    ("crl_reid", crl_official, USUAL, 1),
]


def protocol_of(root, **overrides):
    return load_protocol(
        load_settings("tiny").changed({"data_root": root, "unseen": ""} | overrides)
    )


@pytest.mark.parametrize(("name", "write", "counts", "splits"), LAYOUTS)
def test_every_form_is_found_and_read(tmp_path, name, write, counts, splits):
    write(tmp_path / "data")
    site = Catalog(tmp_path / "data", 0).open(name)

    report = check_dataset(site)

    assert report.errors == []
    assert [(x["people"], x["images"]) for x in report.counts.values()] == counts
    assert len(site.splits) == splits
    assert all("official set" in warning for warning in report.warnings) and report.warnings
    by_path = open_path(tmp_path / "data")
    if write in (market, duke):  # Nothing but the layout says so, and the counts are far off.
        assert by_path.benchmark is None and by_path.train.tolist() == site.train.tolist()
    else:
        assert name.startswith(by_path.benchmark)
    assert "the official split" not in site.protocol.replace("the official splits", "")


def test_archives_and_scenes_give_the_right_pixels(tmp_path):
    cuhk03_archive(tmp_path)
    sysu_raw(tmp_path)
    cuhk03, sysu = (Catalog(tmp_path, 0).open(name).images for name in ("cuhk03", "cuhk_sysu"))
    for row, name in enumerate(cuhk03.names):
        np.testing.assert_array_equal(cuhk03.open(row), Image.open(tmp_path / ".expected" / name))
    np.testing.assert_array_equal(
        sysu.open(0), np.asarray(Image.open(tmp_path / "raw/Image/SSM/s10.jpg"))[1:10, 2:6]
    )


def test_msmt17_prefers_and_records_its_second_version(tmp_path):
    msmt(tmp_path, 1)
    msmt(tmp_path, 2)
    site = Catalog(tmp_path, 0).open("msmt17")
    assert "V2" in site.protocol and set(site.cameras) == {"14", "15"}


def test_viper_trains_on_the_seeded_half_and_then_tests_only_the_rest(tmp_path):
    viper(tmp_path)
    (report,) = protocol_of(tmp_path, domains="viper", unseen="viper").domains
    site = report.data
    assert set(site.people[site.train]) == set(np.random.default_rng(0).permutation(8)[:4])
    (split,) = site.splits
    assert {site.cameras[row] for row in split.query} == {"a"}


def test_evaluating_a_learned_benchmark_never_tests_its_training_people(tmp_path, model):
    viper(tmp_path / "data")
    assert lreid_jax.evaluate(model, tmp_path / "data")["splits"] == 20
    lreid_jax.learn(model, tmp_path / "data", "mine", overrides={"max_steps": 1})
    assert lreid_jax.evaluate(model, tmp_path / "data", site="mine")["splits"] == 1


@pytest.mark.parametrize("other", ["Occluded_Duke", "Occluded-DukeMTMC", "0 copy"])
def test_c41_duke_is_not_taken_from_a_set_that_borrows_its_names(tmp_path, other):
    for folder in ("dukemtmc-reid/DukeMTMC-reID", other):
        three_folders(tmp_path / folder, "{p:04d}_c{c}_f000000{s}.jpg")
    assert "DukeMTMC-reID, not from" in Catalog(tmp_path, 0).open("dukemtmc").notes[-1]


def test_c41_the_copy_with_the_official_counts_is_read(tmp_path):
    for folder, tested in (("DukeMTMC-mini", 300), ("x", 702)):
        people = {"bounding_box_train": range(1, 703), "query": range(1001, 1001 + tested)}
        for part, own in (people | {"bounding_box_test": range(1001, 2111)}).items():
            (tmp_path / folder / part).mkdir(parents=True)
            for person in own:
                (tmp_path / folder / part / f"{person:04d}_c1_f0000001.jpg").touch()
    data = Catalog(tmp_path, 0).open("dukemtmc")
    assert (len(data.parts["query"]), data.protocol) == (702, "the official split")


def test_c41_a_users_data_in_markets_folders_is_their_own(tmp_path):
    three_folders(tmp_path / "shop", "{p:04d}_c{c}s1_00000{s}_01.jpg")
    found = lreid_jax.check(tmp_path / "shop")
    assert (found["site"], found["benchmark"], found["warnings"]) == ("shop", None, [])
    assert "official" not in str(found)


def test_subsets_keep_the_smallest_identities(tmp_path):
    market(tmp_path)
    site = (
        protocol_of(
            tmp_path, domains="market1501", **{"subset.train_people": 3, "subset.test_people": 1}
        )
        .domains[0]
        .data
    )
    assert [{site.identities[row] for row in rows} for rows in site.parts.values()] == [
        {"1", "2", "3"},
        {"11"},
        {"11"},
    ]


def test_the_pool_keeps_the_people_of_each_set_apart(tmp_path):
    for write in (viper, prid, grid, ilids, cuhk01, cuhk02, sensereid, market):
        write(tmp_path)
    (pool,) = protocol_of(
        tmp_path, domains="market1501", unseen="lreid_unseen", unseen_score="pooled"
    ).unseen
    assert pool.counts["query"] == {
        "people": 4 + 2 + 3 + 4 + 3 + 2 + 1,
        "images": 4 + 2 + 3 + 4 + 6 + 4 + 1,
    }
    assert pool.data.protocol.startswith("pooled")
    with pytest.raises(LreidError, match="share people"):
        protocol_of(tmp_path, domains="cuhk02", unseen="cuhk01")


@pytest.mark.parametrize(
    ("order", "people"), [("crl_5step", 30), ("crl_10step", 30), ("crl_5step_no_duke", 20)]
)
def test_crl_steps_share_out_all_people(tmp_path, order, people):
    for write in (market, duke, msmt):
        write(tmp_path)
    steps = [report.data for report in protocol_of(tmp_path, domains=order).domains]
    assert {site.classes for site in steps} == {people // len(steps)}
    assert len({site.identities[row] for site in steps for row in site.train}) == people


def test_crl_follows_its_official_files(tmp_path):
    crl_official(tmp_path)
    site = Catalog(tmp_path, 0).open("crl_5step_2")
    assert {site.identities[row] for row in site.train} == {"train/2", "train/9"}
    config = lreid_jax.load_config(
        "tiny",
        {"data_root": tmp_path, "domains": "crl_5step", "unseen": "crl_reid", "max_steps": 1},
    )
    results = lreid_jax.run(config, tmp_path / "run")
    assert (
        results["seen"] is None
        and [list(step["scores"]) for step in results["steps"]] == [["crl_reid"]] * 5
    )


def test_every_order_runs_without_duke():
    assert orders.expand(["order2_no_duke"]) == ["msmt17", "market1501", "cuhk_sysu", "cuhk03"]
    published = [name for name, order in orders.ORDERS.items() if "dukemtmc" in order]
    assert len(published) == 8 and all(
        "dukemtmc" not in orders.ORDERS[f"{name}_no_duke"] for name in published
    )


def test_a_folder_of_several_benchmarks_is_no_site(tmp_path):
    market(tmp_path)
    viper(tmp_path)
    with pytest.raises(LreidError, match="several benchmarks"):
        open_path(tmp_path)


def test_a_prepared_benchmark_keeps_its_splits_and_is_found_by_name(tmp_path):
    viper(tmp_path / "data")
    summary = lreid_jax.prepare(tmp_path / "data", tmp_path / "bucket/viper")
    site = Catalog(tmp_path / "bucket", 0).open("viper")
    assert check_dataset(site).summary() == summary
    assert len(splitting.first_split_only(site).splits) == 1 < len(site.splits)


def test_a_flaw_of_a_nearly_whole_benchmark_is_only_pointed_out(tmp_path):
    write_tree(tmp_path / "Persons", [f"{p:04d}00{s}.jpg" for p in range(1, 118) for s in (1, 2)])
    site = open_path(tmp_path)
    for row in (site.train[0], site.parts["query"][0]):
        save_noise(tmp_path / site.images.names[row], seed=1)
    report = check_dataset(site)
    assert report.errors == [] and "same picture" in report.warnings[1]
