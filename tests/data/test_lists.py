import pytest
from helpers import write_tree

import lreid_jax
from lreid_jax.data import tables
from lreid_jax.data.catalog import open_images, open_path
from lreid_jax.runtime.errors import LreidError

PEOPLE = ("007", "012", "Zoë", "30", "41", "b 5")
ROWS = [
    [f"crops/{n}/{shot}.png", person, f"door {shot % 2}"]
    for n, person in enumerate(PEOPLE)
    for shot in range(4)
]
CLEAN = "path,identity,camera\n" + "".join(",".join(row) + "\n" for row in ROWS)
SAVED_AS = {
    "byte order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "header case": CLEAN.replace("path,identity,camera", " Path , IDENTITY,Camera"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": 'Shop "north, 2027; all doors\n\n' + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "backslashes": CLEAN.replace("/", "\\").replace("crops", ".\\crops"),
    "quotes": "".join(
        ", ".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.splitlines()
    ),
    "other order": "camera,path,identity\n" + "".join(f"{c},{p},{i}\n" for p, i, c in ROWS[::-1]),
    "empty columns": CLEAN.replace("\n", ",,\n").replace("camera,", "camera,split"),
    "odd spaces": CLEAN.replace("door 1", "door\u00a01\u200b", 3),
    "twice over": CLEAN + CLEAN,
    "decomposed letters": CLEAN.replace("ë", "e\u0308", 2),
}


@pytest.fixture
def check(tmp_path):
    write_tree(tmp_path, [row[0] for row in ROWS])

    def call(text, encoding="utf-8"):
        (tmp_path / "shop.csv").write_bytes(text.encode(encoding))
        return lreid_jax.check(tmp_path / "shop.csv")

    return call


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_list_as_people_save_it_gives_the_clean_result(check, form):
    clean = check(CLEAN)
    assert clean["errors"] == [] and clean["counts"]["train"] == {"people": 4, "images": 16}
    assert check(SAVED_AS[form]) == clean


PLAIN = [(path, str(PEOPLE.index(person)), camera[-1]) for path, person, camera in ROWS]


def lines(form, header=""):
    return header + "".join(form.format(*row) + "\n" for row in PLAIN)


@pytest.mark.parametrize(
    "text",
    [
        lines("{},{},{},7", "image_path,id,camera,sequence\n"),  # C45
        lines("{},{},{}", "img_path,person_id,camera_id\n"),
        lines("{2};{1};{0}", "Images\nCam ID;PID;File Name\n"),
        lines("{},{},{},1", "path,identity,camera,id\n"),
        lines("{} {} {}"),  # C46
        lines("{}\t{}\t{}"),
        lines("{}, {}, {}"),
        lines('"{}",{},{},'),
        lines("{}   {} {}", "# written by a script on Monday\n\n"),
        lines("{0} {2} {1}", "# path camid pid\n"),
        lines("{} {} {}") + "crops/junk.png -1 0\n",
        lines("{},{},{}") + "crops/junk.png,-1.0,0\n",
    ],
)
def test_c45_c46_other_headers_and_none_give_the_same_site_and_images(check, tmp_path, text):
    expected = check(lines("{},{},{}", "path,identity,camera\n"))
    found = check(text)
    assert (found["errors"], found["fingerprint"]) == ([], expected["fingerprint"])
    names = [name for name in open_images(tmp_path / "shop.csv").names if "junk" not in name]
    assert names == [str(tmp_path / row[0]) for row in ROWS]


def test_c46_two_columns_are_a_path_with_spaces_and_an_identity(tmp_path):
    write_tree(tmp_path, [f"walk {n}/a b {shot}.jpg" for n in range(4) for shot in range(2)])
    (tmp_path / "list.txt").write_text(
        "".join(f"walk {n}/a b {shot}.jpg {n}\n" for n in range(4) for shot in range(2))
    )
    data = open_path(tmp_path / "list.txt")
    assert (data.identities, data.cameras, data.faults) == ([*"00112233"], None, ())
    assert len(open_images(tmp_path / "list.txt")) == 8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines("{},{},{}", "image_path,id,person_id\n"), "id and person_id, each of which could"),
        (lines("{0} {2} {1}"), "or else path, camera, identity"),
        (lines("{} {} {} 5"), "no header"),
        (lines("{} {} {}", "path track camera\n"), "no header"),
    ],
)
def test_c45_columns_that_could_mean_two_things_are_refused(check, text, cause):
    with pytest.raises(LreidError, match=cause):
        check(text)


@pytest.mark.parametrize("title", ["split", "mode"])
def test_c44_a_split_column_may_say_val_and_test(check, title):
    parts = ("Train", "train", "train", "val", "test", "TEST")
    rows = [f"{path},{person},{camera},{parts[int(person)]}\n" for path, person, camera in PLAIN]
    found = check(f"path,identity,camera,{title}\n" + "".join(rows))
    assert [count["images"] for count in found["counts"].values()] == [12, 4, 4]
    assert found["errors"] == [] and "left out the 4 image(s) of val" in found["notes"][0]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("a.zip", "an archive; unpack"),
        ("a.tar.gz", "an archive; unpack"),
        ("a.avi", "a video"),
        ("a.MP4", "a video"),
        ("a.gif", "convert it to one of JPEG"),
        ("a.xlsx", "a spreadsheet; save it as 'CSV UTF-8'"),
        ("a.json", "no list of images"),
    ],
)
def test_c47_the_message_fits_the_file(tmp_path, name, advice):
    (tmp_path / name).write_bytes(b"\x89\x00\xff")
    for reader in (open_path, open_images):
        with pytest.raises(LreidError, match=advice):
            reader(tmp_path / name)


def test_c48_the_owner_of_the_files_needs_no_name(check, monkeypatch):
    def unknown(number):
        raise KeyError(number)

    monkeypatch.setattr("pwd.getpwuid", unknown)
    monkeypatch.setattr("grp.getgrgid", unknown)
    assert check(CLEAN)["errors"] == []


def test_c40_cameras_that_look_alike_are_pointed_out(check):
    wide = "\uff44\uff4f\uff4f\uff52"
    text = CLEAN.replace("door 0", "door").replace("door 1", "door.", 3).replace("door 1", wide)
    assert f"different cameras: door and door. and {wide}" in check(text)["warnings"][0]


def test_labels_stay_text(check, tmp_path):
    notes = check(CLEAN.replace(",30,", ",7,"))["notes"]
    assert set(open_path(tmp_path / "shop.csv").identities) == {*PEOPLE, "7"} - {"30"}
    assert "007 and 7" in notes[0]


def test_a_spreadsheet_that_drops_leading_zeros_keeps_the_split(check, tmp_path):
    tested = []
    for text in (CLEAN, CLEAN.replace(",007,", ",7,").replace(",012,", ",12,")):
        check(text)
        tested.append(open_path(tmp_path / "shop.csv").test.tolist())
    assert tested[0] == tested[1]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("identity", "track"), "no header with the columns path and identity"),
        (CLEAN.replace("camera", "camrea"), "rename it to camera"),
        (CLEAN.replace("camera", "identity"), "two columns called identity"),
        ("", "no header"),
    ],
)
def test_an_unclear_header_is_refused(check, text, cause):
    with pytest.raises(LreidError, match=cause):
        check(text)


def test_another_encoding_is_named(check):
    with pytest.raises(LreidError, match="CSV UTF-8"):
        check(CLEAN, "cp1252")


def test_every_faulty_row_is_named_in_one_pass(check):
    extra = [
        "a.png,,door 1",
        "crops/0/0.png,41,door 0",
        "b.png,Doe, Jane,door 1",
        "c.png,1.2E+11,door 1",
        "gone.png,41,",
    ]
    errors = "\n".join(check(CLEAN + "\n".join(extra))["errors"])
    for expected in (
        "26: no path or no identity",
        "27: the same path",
        "28: more cells",
        "29: a spreadsheet rounded",
        "30: no camera",
        "image gone.png",
    ):
        assert expected in errors


def test_an_oversized_list_is_refused_before_it_is_parsed(tmp_path):
    path = tmp_path / "huge.csv"
    path.write_text("path,identity\n" + "a,1\n" * 5_000_200)
    with pytest.raises(LreidError, match="limit of 5,000,000 rows"):
        open_path(path)
    with path.open("wb") as file:
        file.truncate(tables.MAX_LIST_BYTES + 1)
    with pytest.raises(LreidError, match="limit of 1 GiB"):
        open_path(path)


def test_images_come_from_a_folder_a_table_or_plain_lines(check, tmp_path):
    check(SAVED_AS["semicolons"])
    (tmp_path / "plain.txt").write_text("".join(f'"{row[0]}"\r\n\r\n' for row in ROWS[::-1]))
    expected = [str(tmp_path / row[0]) for row in ROWS]
    assert [open_images(tmp_path / name).names for name in ("crops", "shop.csv", "plain.txt")] == [
        expected
    ] * 3
