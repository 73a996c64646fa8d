"""Runs each notebook in an empty store, and saves it with its outputs."""

import os
import re
import tempfile
from pathlib import Path

import nbclient
import nbformat

if __name__ == "__main__":
    os.environ.pop("TRACKING_ROOT", None)
    for path in sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb")):
        notebook = nbformat.read(path, 4)
        with tempfile.TemporaryDirectory() as folder:
            nbclient.execute(notebook, cwd=folder, record_timing=False, coalesce_streams=True)
        for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
            # The run browser is megabytes, and shows only once its cell has been run or trusted.
            if re.search("<iframe|postMessage", output.get("data", {}).get("text/html", "")):
                del output.data["text/html"]
        nbformat.write(notebook, path)
        print(path.name)
