"""The data of a run that `runner.fit` made."""

from runner.data.spec import Data
from runner.errors import UsageError
from runner.plugins.registry import register_data


@register_data("script")
def script() -> Data:
    """The data that a script gave to runner.fit. The run doesn't keep it."""
    raise UsageError("The data came from a script, through runner.fit. Start that again, or give `evaluate` a file.")
