import contextlib

import numpy as np
import pytest

from tests.helpers import blobs, train
from tests.pictures import colour_folder
from tests.tables import as_csv, sales, save


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """A run of each kind, beside its data. A worker takes files of other packages in between, hence the scope."""
    folder = tmp_path_factory.mktemp("trained")
    with contextlib.chdir(folder):
        rows = [
            row | {"listed on": row["sold"].replace(hour=0), "grade": row["grade"].replace("low", "-low")}
            for row in sales(300)
        ]
        save("sales.csv", as_csv(rows))
        x, y = blobs(200)
        np.savez("blobs.npz", x_train=x, y_train=y * 10)
        sources = {
            "price": {"name": "table", "path": "sales.csv", "target": "price"},
            "grade": {"name": "table", "path": "sales.csv", "target": "grade", "ignore": "price"},
            "pictures": {"name": "image_folder", "path": colour_folder("colours"), "size": 8},
            "blobs": {"name": "arrays", "path": "blobs.npz"},
        }
        for name, data in sources.items():
            train(
                {"data": data, "model": "mlp", "training": {"epochs": 12}}, "optimizer.learning_rate=0.01", run_dir=name
            )
    return folder
