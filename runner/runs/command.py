"""What belongs to a whole command, however many runs it trains: the mirror, and the notification."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner import secrets
from runner.config.document import Document, overridden_keys
from runner.config.environment import require_unchanged
from runner.config.paths import expand_home
from runner.config.plugin_list import snapshot_code
from runner.config.stored import document_from_json
from runner.config.sweep import expand_for_sweep
from runner.display.live.reporter import Reporter
from runner.distributed.cluster import Cluster
from runner.errors import UsageError, bad_setting
from runner.mirror.link import read_link
from runner.pausing import Pause
from runner.plugins import trust
from runner.plugins.snapshot import Snapshot
from runner.rundir.folder import DamagedRecordError, RunFolder
from runner.rundir.lock import is_held
from runner.rundir.sweep_folder import SweepFolder
from runner.rundir.urls import is_url
from runner.runs.notifications import Subscription, notifying, subscribe
from runner.training.launch import Launch
from runner.training.resume.origin import Request

NO_MIRROR = "none"


@dataclass
class Command:
    """One `train`, `sweep` or `resume`. `mirror` is its --mirror."""

    reporter: Reporter
    words: list[str]  # the command line that its runs store
    pause: Pause
    mirror: str | None = None
    cluster: Cluster = field(default_factory=Cluster)

    @classmethod
    def of(cls, launch: Launch, mirror: str | None = None) -> "Command":
        """Return the command of a launch."""
        return cls(launch.reporter, launch.command, launch.pause, mirror, launch.cluster)

    @contextmanager
    def starting(
        self, document: Document, run_dir: Path | None, or_resume: bool = False, sweeps: bool = False
    ) -> Iterator[Path | None]:
        """Yield the folder for the run of `document`, or None for a fresh one. A mirror's run is in it by then."""
        url = self.take_mirror(document, sweeps)
        folder = run_dir or (folder_for(url) if url and url != NO_MIRROR else None)
        if or_resume and folder is None:
            raise UsageError("--resume needs --run-dir DIR or a mirror, so that a repeated command finds its run.")
        subscriptions = self._subscribe(document)
        if or_resume and url:
            _trust_named_code(document, sweeps)
        with self._attending(folder, url, or_resume) as notify:
            notify(subscriptions)
            yield folder

    def take_mirror(self, document: Document, sweeps: bool = False) -> str | None:
        """Take `mirror` out of the document, since it is no setting of the run, and return the URL in force."""
        if sweeps and (document.has("mirror") or "notify" in str(document.values.get("hooks")).lower()):
            expand_for_sweep(document)
        place, given = document.place(("mirror",)), document.values.pop("mirror", None)
        with document.placing_errors():
            if not isinstance(given, str | None) and given is not False:
                raise bad_setting(("mirror",), "give a URL, such as s3://bucket/runs/a.")
        if self.mirror is not None:
            return _as_url(self.mirror, Path.cwd())
        return _as_url(given or NO_MIRROR, place.folder) if given is not None else None

    @contextmanager
    def resuming(
        self, run: str, run_dir: Path | None, request: Request, admit: Callable[[Path], None]
    ) -> Iterator[tuple[Path, Request]]:
        """Yield the folder of `run`, which may be a URL, and the request without what only the command takes.

        `admit` is called once the folder is here, to trust its code.
        """
        if given := [each for each in request.overrides if overridden_keys([each]) == ["mirror"]]:
            self.mirror = self.mirror or given[-1].partition("=")[2].strip() or NO_MIRROR
            request = replace(request, overrides=[each for each in request.overrides if each not in given])
        url = None if self.mirror is None else _as_url(self.mirror, Path.cwd())
        if run_dir and (request.into or not is_url(run)):
            raise UsageError("--run-dir says where to fetch a URL to, and go on. To fork a run, give --into alone.")
        own = run.rstrip("/") if is_url(run) and not request.into and url in (None, run.rstrip("/")) else None
        folder = (run_dir or folder_for(run.rstrip("/"))) if is_url(run) else expand_home(run)
        if is_url(run) and not own:
            folder = self._fetched(run, None if request.into else folder)
        with self._attending(request.into or folder, own or url, not request.into, bool(own)) as notify:
            admit(folder)
            if document := _stored_document(folder, request.overrides):
                notify(self._subscribe(document, Snapshot.read(RunFolder(folder).source, to_run=False)))
            yield folder, replace(request, overrides=[*map(secrets.without_withheld, request.overrides)])

    def _subscribe(self, document: Document, code: Snapshot | None = None) -> list[Subscription]:
        subscriptions = subscribe(document, self.reporter.warn, code)
        self.words[:] = map(secrets.without_withheld, self.words)
        return subscriptions if self.cluster.is_chief else []

    def _fetched(self, url: str, folder: Path | None) -> Path:
        """Fetch a run that isn't to be mirrored back: into `folder`, or into a temporary one."""
        from runner.mirror.fetch import RemoteRun
        from runner.mirror.store import Store
        from runner.mirror.writer import fetch_into

        self.reporter.stage("Fetching the run")
        if folder is None:
            return RemoteRun(url, self.reporter.warn).fetch_all()
        if self.cluster.is_chief:
            RunFolder(folder).require_unused()
            fetch_into(Store(url), folder, self.reporter.warn, is_mirror=False)
        return folder

    @contextmanager
    def _attending(
        self, folder: Path | None, url: str | None, goes_on: bool, must_exist: bool = False
    ) -> Iterator[Callable[[list[Subscription]], None]]:
        """Keep the mirror during the block. Yields what asks for a message, which comes after the last upload."""
        if folder and re.match(r"[a-z]\w+:/", str(folder)) and not folder.exists():
            raise UsageError("A run trains in a folder on this machine. To keep a copy at a URL, give --mirror URL.")
        place = folder and folder.absolute()
        with ExitStack() as last, ExitStack() as first:
            if folder and self.cluster.is_chief:
                first.enter_context(self._mirroring(folder, url, goes_on, must_exist))
            self.cluster.broadcast(None)  # the other workers wait for the folder
            yield lambda to: last.enter_context(
                notifying(to, lambda: place or self._begun_folder(), self.reporter.warn)
            )

    def _begun_folder(self) -> Path | None:
        folder = self.reporter.folder
        return folder and [folder, *RunFolder(folder).parents()][-1]

    def _mirroring(
        self, folder: Path, url: str | None, goes_on: bool, must_exist: bool
    ) -> AbstractContextManager[None]:
        url = url or (self._linked_url(folder) if goes_on else None)
        if url in (None, NO_MIRROR):
            return nullcontext()
        from runner.mirror.client import mirroring
        from runner.mirror.snapshot import has_begun

        if (has_begun(folder) and not goes_on) or is_held(folder):  # which the command is about to refuse
            return nullcontext()
        if any(SweepFolder(folder).coordinator_states().values()) and read_link(folder):
            self.reporter.note("The process that already works on this sweep keeps its mirror.")
            return nullcontext()
        assert url
        return mirroring(url, folder, self.reporter, self.pause, goes_on, must_exist)

    def _linked_url(self, folder: Path) -> str | None:
        link = read_link(folder)
        url = link and link.url_for(folder)
        if link and not url:
            cause = f"{folder} was moved or copied, or a variable has changed, so it isn't sent to {link.url}"
            self.reporter.warn(f"{cause}. If it should be, add --mirror URL.")
        return url or None


def folder_for(url: str) -> Path:
    """Return the folder for a mirror's run if the user names none. It is the same at each start."""
    name = re.sub(r"[^\w.-]+", "-", secrets.hide(url).rpartition("/")[2]).strip("-.")[:60] or "run"
    return Path("runs", f"{name}-{hashlib.sha256(url.encode(errors='replace')).hexdigest()[:6]}")


def _trust_named_code(document: Document, sweeps: bool) -> None:
    """A fetched run's code is new to this machine. Where it is the code that the command names, that is consent."""
    if sweeps:
        expand_for_sweep(document)
    with document.placing_errors():
        trust.remember({**snapshot_code(document).code(), **trust.in_settings("the config", document.values)})


def _as_url(given: str, folder: Path) -> str:
    """A path is a URL too, as on a shared disk."""
    if not given.strip() or re.match(r"\w+:/[^/]", given):
        raise UsageError(f"The mirror {given!r} is no URL. Write it as s3://bucket/runs/a, or give a path.")
    if given == NO_MIRROR or (is_url(given) and not given.startswith("file://")):
        return given.rstrip("/")
    return f"file://{folder / expand_home(given.removeprefix('file://'))}"


def _stored_document(folder: Path, overrides: Sequence[str]) -> Document | None:
    """Return the config with which a run or a sweep goes on, if that may have a `notify` hook."""
    if (sweep := SweepFolder(folder)).holds_sweep():
        began = sweep.read_record()
        if "notify" not in str(began.document["values"].get("hooks")).lower():
            return None
        document = document_from_json(began.document)
        require_unchanged(document, began.environment, "Set it back.")
        expand_for_sweep(document)
        return document
    run = RunFolder(folder)
    with suppress(DamagedRecordError):
        record = run.read_backup() or run.read_record()
        if "notify" in f"{record.config.get('hooks')} {overrides}".lower():
            return run.document(record, overrides)
    return None
