"""mlflow/ in the folder of a run or a sweep: all that MLflow is to have, and how much of it has arrived."""

import json
import os
import re
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.compose import compose
from runner.config.environment import Digests, digests_of, require_unchanged, with_references
from runner.config.references.expansion import expand_references
from runner.config.values import flatten, show
from runner.rundir.atomic import explaining_write_errors, write_atomically
from runner.rundir.folder import RunFolder

_LEASE_SECONDS = 30
_URI_VARIABLE = "MLFLOW_TRACKING_URI"


@dataclass(frozen=True)
class Destination:
    """Where a run goes."""

    tracking_uri: str | None  # None: MLflow's default, a file
    experiment: str | None
    folder: str  # what a relative URI is relative to
    variables: Digests = field(default_factory=dict)  # that the two above refer to, as in a stored config
    is_from_variable: bool = False  # the URI is the one that MLflow's own variable had

    def address(self) -> str | None:
        """Return the URI with the secrets that aren't stored: from its variables, or from MLflow's own."""
        uri, own = self.expanded(self.tracking_uri), os.environ.get(_URI_VARIABLE)
        return own if own and (uri is None or without_credentials(own) == uri) else uri

    def expanded(self, text: str | None) -> str | None:
        """Return the value of one of the two settings."""
        document = compose(with_references({"mlflow": text}, self.variables), stored=True, expand=False)
        require_unchanged(document, self.variables, "Set it back.")
        expand_references(document)
        return text and str(document.values["mlflow"])


def without_credentials(uri: str) -> str:
    """Return an address without the user, the password and the query."""
    return re.sub(r"//[^/]*@", "//", uri).partition("?")[0]


class Outbox:
    """An append-only file of entries, each a JSON object. Sending one twice does no harm."""

    def __init__(self, run: Path) -> None:
        self.run, self._folder = run, run / "mlflow"
        self._file, self._sent_file = self._folder / "outbox.jsonl", self._folder / "sent"
        self._destination_file, self._key_file = self._folder / "destination.json", self._folder / "key"

    @property
    def size(self) -> int:
        """The bytes that have been added."""
        return self._file.stat().st_size if self._file.exists() else 0

    @property
    def sent(self) -> int:
        """The bytes that are known to have arrived."""
        with suppress(OSError, ValueError):
            return int(self._sent_file.read_text())
        return 0

    @property
    def parent(self) -> "Outbox | None":
        """That of the cross-validation or the sweep which the run belongs to."""
        parent = RunFolder(self.run).parent()
        return Outbox(parent) if parent else None

    @property
    def destination(self) -> Destination | None:
        """Where the entries go, if it has been opened."""
        with suppress(OSError, ValueError, TypeError):
            return Destination(**json.loads(self._destination_file.read_bytes()))
        return None

    @property
    def key(self) -> str:
        """What the run is found by in MLflow. It is chosen here, so that a kill can't leave two runs there."""
        return self._key_file.read_text()

    def locked(self, purpose: str) -> AbstractContextManager[object]:
        """Return the block in which no other process does this with the outbox."""
        import filelock

        return filelock.SoftFileLease(self._folder / f"{purpose}.lock", lease_duration=_LEASE_SECONDS)

    def open(self, tracking_uri: str | None, experiment: str | None, origin: Path | None = None) -> None:
        """Make the outbox, and those of the run's parents. Several processes may do so at once.

        A setting that is None stays as it was recorded, here or in the fork's `origin`, or else is MLflow's variable.
        """
        parent = self.parent
        if parent:
            parent.open(tracking_uri, experiment, origin and RunFolder(origin).parent())
        with explaining_write_errors(self._folder):
            self._folder.mkdir(exist_ok=True)
            with self.locked("opening"):
                if not self._key_file.exists():
                    write_atomically(self._key_file, uuid.uuid4().hex.encode())
                before = self.destination
                known = before or (parent and parent.destination) or (origin and Outbox(origin).destination) or None
                if (now := _chosen(tracking_uri, experiment, known)) != before:
                    write_atomically(self._destination_file, json.dumps(asdict(now)).encode())
                    self.mark_sent(0)

    def correct_address(self) -> None:
        """Follow MLflow's variable if that gave the address, has changed, and nothing has arrived at the old one."""
        before, now = self.destination, without_credentials(os.environ.get(_URI_VARIABLE, ""))
        if before and before.is_from_variable and now not in ("", before.tracking_uri) and not self.sent:
            corrected = replace(before, tracking_uri=now, folder=str(Path.cwd()))
            write_atomically(self._destination_file, json.dumps(asdict(corrected)).encode())

    def add(self, **entry: object) -> None:
        """Append an entry. Its line begins with a break, which parts it from one that a kill has cut short."""
        with explaining_write_errors(self._file), self._file.open("a") as file:
            file.write(f"\n{json.dumps(entry)}\n")

    def add_description(self, name: str, config: Mapping[str, object], status: str) -> None:
        """Append the name, the settings and the status. An address is left out, since it may hold a password."""
        settings = {key: show(value) for key, value in flatten(config).items() if value is not None}
        settings = {key: value for key, value in settings.items() if key != "tags" and "tracking_uri" not in key}
        self.add(name=name, settings=settings, tags=config.get("tags", []), status=status)

    def read(self, start: int) -> tuple[list[JsonObject], int]:
        """Return the whole entries from a position on, and the position after them."""
        entries: list[JsonObject] = []
        content = b""
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(start)
            content = file.read()
        whole = content[: content.rfind(b"\n") + 1]
        for line in whole.splitlines():
            with suppress(ValueError):
                entries.append(json.loads(line))
        return entries, start + len(whole)

    def mark_sent(self, position: int) -> None:
        """Record that all before this position has arrived."""
        write_atomically(self._sent_file, str(position).encode(), durable=False)


def _chosen(tracking_uri: str | None, experiment: str | None, known: Destination | None) -> Destination:
    known = known or Destination(None, None, str(Path.cwd()))
    from_variable = without_credentials(os.environ.get(_URI_VARIABLE, "")) or None
    uri = tracking_uri or known.tracking_uri or from_variable
    name = experiment or known.experiment or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    folder = known.folder if uri == known.tracking_uri else str(Path.cwd())
    is_from_variable = not tracking_uri and (known.is_from_variable or not known.tracking_uri)
    return Destination(uri, name, folder, known.variables | digests_of([tracking_uri, experiment]), is_from_variable)
