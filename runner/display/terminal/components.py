"""What `runner list` prints."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.config.values import show
from runner.display.console import safe
from runner.plugins.registry import REGISTRIES, Component
from runner.plugins.signatures import REQUIRED

_TITLES = {"data": "Data", "loss": "Losses"}
_FOOTNOTES = {
    "data": "All take task, positive, validation_fraction, test_fraction, split_seed and group_copies.",
    "model": "All take output: logits or probabilities.",
    "hook": "A hook that acts at each epoch's end also takes every_steps or every_epochs.",
    "callback": "Any Keras callback, such as EarlyStopping or CSVLogger.",
    "schedule": "Keras's schedules, and your own, give the rate itself. The others give a share of learning_rate.",
    "optimizer": "Any Keras optimizer, such as adam, adamw or sgd.",
    "loss": "Any Keras loss, such as crossentropy, mse or huber.",
    "metric": "Any Keras metric, and accuracy, auc, precision, recall, f1, calibrated_loss, mae, rmse and r2.",
}


def print_components(console: Console) -> None:
    """Print the registered components by kind, each with its summary and its settings."""
    for registry in REGISTRIES:
        console.print(Text(_TITLES.get(registry.kind, f"{registry.kind.title()}s"), "bold"))
        table = Table.grid(padding=(0, 2), pad_edge=True)
        table.add_column(no_wrap=True, min_width=18)
        table.add_column(overflow="fold")
        for component in sorted(registry.components.values(), key=lambda each: (not each.built_in, each.name)):
            table.add_row(Text(safe(component.name), "cyan"), _description(component))
        if table.rows:
            console.print(table)
        console.print(Text(f"  {_FOOTNOTES[registry.kind]}\n" if registry.kind in _FOOTNOTES else "", "dim"))


def _description(component: Component) -> Text:
    settings = [
        f"{name} (required)" if parameter.default is REQUIRED else f"{name}={show(parameter.default)}"
        for name, parameter in component.signature.parameters.items()
    ]
    lines = [Text(safe(component.summary)), Text(safe("  ".join(settings)), "dim")]
    if not component.built_in:
        lines.append(Text(safe(f"{component.file}:{component.line}"), "dim"))
    return Text("\n").join(line for line in lines if line)
