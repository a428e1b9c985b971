"""The source that needs no download."""

from runner.data.spec import Data
from runner.plugins.registry import register_data


@register_data("digits")
def digits() -> Data:
    """1,797 handwritten digits of 8×8 pixels, from scikit-learn."""
    from sklearn.datasets import load_digits

    bunch = load_digits()
    return Data(train=(bunch.images[..., None] / 16, bunch.target), task="classification")
