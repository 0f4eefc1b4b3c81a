"""The notebooks run at reduced size, with their own assertions. `make test-notebooks` runs this."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("examples/*.ipynb"))


@pytest.mark.notebook
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PHYLOJAX_QUICK", "1")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    client = NotebookClient(nbformat.read(path, 4), resources={"metadata": {"path": tmp_path}})
    outputs = [x for cell in client.execute().cells for x in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_has_no_outputs_and_no_private_names(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    assert re.findall(r"\._[a-z]\w*", "".join(cell.source for cell in cells)) == []
