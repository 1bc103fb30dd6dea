from pathlib import Path

import nbformat
import pytest
from helpers import SHORT
from nbclient import NotebookClient

TINY = f"CONFIG, WORKDIR, OVERRIDES = 'tiny', 'table', {SHORT}"


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("1_first_run", "first block"),
        ("2_your_own_site", "image/png"),
        ("3_a_papers_table", "steady: seen mAP"),
    ],
)
def test_a_notebook_runs_at_tiny_size_and_then_again(tmp_path, monkeypatch, name, shown):
    notebook = nbformat.read(Path(__file__).parents[1] / f"notebooks/{name}.ipynb", as_version=4)
    (choices,) = (cell for cell in notebook.cells if cell.source.startswith("CONFIG = "))
    choices.source += f"\n{TINY}"
    notebook.cells += [
        nbformat.v4.new_code_cell(x.source) for x in notebook.cells if x.cell_type == "code"
    ]
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))

    NotebookClient(notebook, timeout=600).execute(cwd=str(tmp_path))

    assert sum(shown in str(cell.get("outputs")) for cell in notebook.cells) == 2
