from pathlib import Path

import pytest

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize(
    ("name", "pictures"), [("tour", 3), ("boards-and-scaling", 4), ("your-own-game", 0)]
)
def test_a_notebook_runs_with_no_warning_from_a_library(name, pictures, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == pictures
    errors = "".join(output.text for output in outputs if output.get("name") == "stderr")
    assert errors.count("Warning:") == errors.count("RatingWarning:"), errors
    assert notebook.cells[-1].outputs


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_its_outputs_and_no_local_paths(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells) and cells[-1].outputs
    assert "/tmp/" not in path.read_text() and str(NOTEBOOKS.parent) not in path.read_text()
