"""What a model's function is told beyond its settings and the data."""

from dataclasses import dataclass, field

from runner.aliases import Note
from runner.data.spec import no_progress


@dataclass(frozen=True)
class BuildContext:
    """Given to a model's function that has a parameter of this type.

    Attributes:
        files: What the function needs to build the same layers again, by file name. A new run stores what the
            function adds, and gives it back whenever the weights will then come from a checkpoint.
        note: Shows a line to the user.
        progress: Shows how far a long step has come.
        resolved: Settings that the function has fixed, such as a hub's revision. A new run stores them in its config.
    """

    files: dict[str, bytes] = field(default_factory=dict)
    note: Note = no_progress
    progress: Note = no_progress
    resolved: dict[str, object] = field(default_factory=dict)
