"""`runner list` and `runner schema`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from runner.cli.common import Trust, admit_config

ForPlugins = Annotated[Path | None, typer.Argument(metavar="[CONFIG]", help="Include this config's plugins.")]


def list_command(config: ForPlugins = None, trust: Trust = False) -> None:
    """List the data sources, models, hooks and schedules."""
    from runner.display.console import results_console
    from runner.display.terminal.components import print_components

    _load_components(config, trust)
    print_components(results_console())


def schema_command(config: ForPlugins = None, trust: Trust = False) -> None:
    """Print a JSON Schema of the config, for editors."""
    from runner.config.json_schema import config_schema

    _load_components(config, trust)
    print(json.dumps(config_schema(), indent=2))


def _load_components(config: Path | None, trust: bool) -> None:
    import contextlib
    import sys

    import runner.training  # noqa: F401  (registers the built-ins)
    from runner import runtime
    from runner.config.compose import compose
    from runner.config.plugin_list import snapshot_plugins
    from runner.config.references.expansion import expand_references
    from runner.plugins.loading import load_plugins

    admit_config(config, trust)
    document = compose(config or {}, expand=False)
    expand_references(document, ("plugins",))  # the variables that only training needs may be unset
    with document.placing_errors():
        plugins = snapshot_plugins(document)
    if plugins.entries:
        runtime.import_tensorflow()
    with contextlib.redirect_stdout(sys.stderr):  # what a plugin prints is no part of the result
        load_plugins(plugins)
