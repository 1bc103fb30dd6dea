import csv
import json
import re
import shutil
import sys
from html.parser import HTMLParser

import pytest
from helpers import run_process

import lreid_jax
from lreid_jax.experiments import results
from lreid_jax.experiments.reporting import plots, tables
from lreid_jax.experiments.reporting.page import _history
from lreid_jax.experiments.reporting.plots import line_chart
from lreid_jax.runtime.errors import LreidError
from lreid_jax.settings.loading import load_settings


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags |= {tag, *dict(attributes)}

    def handle_data(self, data):
        self.text.append(data.strip())


def saved(run, folder):
    folder.mkdir()
    (folder / "results.json").write_text(run if isinstance(run, str) else json.dumps(run))
    return folder


@pytest.mark.parametrize("name", ["<b>a&b_50%</b>", "=1+1"])
def test_a_sites_name_stays_text(finished, tmp_path, name):
    text = (finished("adalreid") / "results.json").read_text()
    renamed = saved(text.replace("drawn_mall", name), tmp_path / "run")

    lreid_jax.report([renamed, finished("adalreid")], out=tmp_path)

    page = Page(tmp_path / "report.html")
    assert name in page.text and f"Mixture for {name}" in page.text
    assert not page.tags & {"b", "script", "src", "href"}
    cells = [cell for row in csv.reader((tmp_path / "table.csv").open()) for cell in row]
    assert f"{name} mAP" in [cell.removeprefix("'") for cell in cells]
    assert not any(cell.startswith("=") for cell in cells)
    for file in ("table.tex", "table.md"):
        assert "<b>" not in (tmp_path / file).read_text()


def test_a_report_says_what_its_scores_are_worth(finished):
    text = Page(finished("steady") / "report.html").text
    assert "drawn_station (unseen)" in text and "drawn_station" in text
    assert "random weights" in text and "pretrained" not in text
    assert "prove nothing about real cameras" in " ".join(text)
    assert not any(line.startswith("Mixture for") for line in text)  # All of them would be flat.


def test_c32_changed_results_are_refused(finished, tmp_path):
    run = shutil.copytree(finished("sft"), tmp_path / "run")
    for name in ("results.json", "run.json"):
        whole = (run / name).read_text()
        (run / name).write_text(whole.replace('"mAP": ', '"mAP": 1', 1))
        with pytest.raises(LreidError, match=f"{name} is missing or damaged"):
            lreid_jax.report(run)
        (run / name).write_text(whole)


def test_each_format_spells_its_special_signs():
    table = [["run", "x"], ["[a|b]_50%\\", "1.0 ± 0.5"]]
    assert r"{[}a\textbar{}b]\_50\%\textbackslash{} & 1.0 $\pm$ 0.5 \\" in tables.latex(table)
    assert tables.markdown(table).splitlines()[2] == r"| \[a\|b\]\_50%\\ | 1.0 ± 0.5 |"
    assert tables.comma_separated([["-a", -1.5, None, "a,b"]]) == '\'-a,-1.5,,"a,b"\r\n'


def test_published_figures_stand_only_beside_their_own_settings(finished, tmp_path):
    def published(**overrides):
        chosen = load_settings("aka_order1").changed(overrides).in_effect()
        run = results.read(finished("lwf")) | {"settings": chosen}
        (row,) = lreid_jax.report(saved(run, tmp_path / str(len(overrides))))
        return row["published"]

    assert published(method="lwf", seed=3)["seen"] == {"mAP": 29.6, "rank1": 39.4}
    assert published(method="lwf", seed=3, epochs=5) == {}


def test_the_forgetting_curve_plots_the_first_domains_scores(finished):
    page, run = (finished("sft") / "report.html").read_text(), results.read(finished("sft"))
    chart = page.split("<figure>")[1]
    (low, bottom), *_, (high, top) = (
        (float(value), float(y))
        for y, value in re.findall(r'y="([\d.]+)" dy="4"[^>]*>([\d.]+)<', chart)
    )
    heights = map(float, re.findall(r'cy="([\d.]+)"', chart))
    read_off = [low + (y - bottom) / (top - bottom) * (high - low) for y in heights]
    assert read_off == pytest.approx(
        [step["scores"]["drawn_street"]["mAP"] for step in run["steps"]], abs=0.1
    )


@pytest.mark.parametrize("values", [[0], [5, 5], [-0.3, 1e-9], [1, 12000], [1e-7, 3e-7]])
def test_ticks_enclose_any_values(values):
    ticks = plots.round_ticks(values)
    assert 2 <= len(ticks) <= 7 and ticks[0] <= min(values) and max(values) <= ticks[-1] + 1e-15


def test_a_report_needs_finished_runs_and_overwrites_no_runs_own(finished, tmp_path):
    with pytest.raises(LreidError, match="holds no finished run"):
        lreid_jax.report(tmp_path)
    with pytest.raises(LreidError, match="its own report"):
        lreid_jax.report([finished("sft"), finished("lwf")], out=finished("sft"))
    (tmp_path / "table.csv").write_text("mine")
    with pytest.raises(LreidError, match="already holds another table"):
        lreid_jax.report(finished("sft"), out=tmp_path)
    script = (
        f"import lreid_jax, sys; lreid_jax.report({str(finished('sft'))!r}); sys.exit('jax' in "
        "sys.modules)"
    )
    run_process(sys.executable, "-c", script, check=True)


def test_ranked_matches_appear_on_request_and_agree_with_rank_1(finished, tmp_path):
    lreid_jax.report(finished("steady"), out=tmp_path, matches=16)

    assert "<img" not in (finished("steady") / "report.html").read_text()
    scores = results.read(finished("steady"))["steps"][-1]["scores"]
    sections = (tmp_path / "report.html").read_text().split("Ranked matches in ")[1:]
    for section, score in zip(sections, scores.values(), strict=True):
        firsts = re.findall(r'query</div><div class="(\w+)"', section)
        assert (len(firsts), 100 * firsts.count("right") / 16) == (16, score["rank1"])


def test_joint_training_is_plotted_after_all_its_domains(finished):
    run = results.read(finished("steady"))
    joint = run | {"steps": run["steps"][-1:]}
    curves = [_history([x], ["drawn_station"]) for x in (run, joint)]
    assert [[count for count, _ in curve] for curve in curves] == [[1, 2, 3], [3]]
    assert line_chart("title", "x", {"joint": curves[1]}) == ""
