"""Training and displaying a run in a real Jupyter kernel."""

import nbformat
from nbclient import NotebookClient

SETUP = """
import pandas as pd, runner
frame = pd.DataFrame({"x": range(200), "y": [each % 100 > 50 for each in range(200)]}).sample(frac=1, random_state=0)
data = {"target": "y", "columns": {"x": "number"}}
config = {"name": "<i>mine</i>", "data": data, "model": "mlp", "training": {"epochs": 4}}
"""


def test_one_live_output_and_a_card():
    cells = [
        SETUP,
        "run = runner.train(config, data=frame)",
        "run",
        "_ = runner.train(config, None, 'cross_validation.folds=2', data=frame)",
    ]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, cells)])
    NotebookClient(notebook, timeout=300).execute()
    (live,), (card,), (folds,) = (
        [each.data["text/html"] for each in cell.outputs if "data" in each] for cell in notebook.cells[1:]
    )
    assert ("epoch 4, step" in live, live.count("<polyline")) == (True, 4)
    assert "&lt;i&gt;mine&lt;/i&gt; completed after 4 epochs" in card
    assert "data:image/png;base64,iVBOR" in card
    assert "fold 2  completed" in folds
    assert not [each for cell in notebook.cells for each in cell.outputs if each.get("name") == "stderr"]
