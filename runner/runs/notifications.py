"""Sending the message of the hook `notify`, and keeping its URLs out of all that is stored or shown."""

import hashlib
import logging
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from runner import secrets
from runner.aliases import Note
from runner.config.document import Document, walk
from runner.config.plugin_list import snapshot_plugins
from runner.config.sections.components import check_hooks
from runner.display.terminal import sweep
from runner.display.terminal.summary import headline, results
from runner.errors import KeyPath, MirrorBehindError, RunnerError, UsageError, bad_setting, first_lines
from runner.extras import require_extra
from runner.plugins.names import name_key
from runner.plugins.snapshot import Snapshot
from runner.results.summary import Summary
from runner.results.sweep_summary import is_sweep, summarize_folder
from runner.rundir.sweep_folder import SweepFolder

_EVENTS = {"completed": "finished", "stopped": "finished"}  # the rest are named as the status
_KINDS = {"finished": "success", "paused": "info"}
_SEND_SECONDS = 30


@dataclass(frozen=True)
class Subscription:
    """One `notify` hook, with its real URLs."""

    urls: Sequence[str]
    events: Sequence[str]


def subscribe(document: Document, warn: Note, code: Snapshot | None = None) -> list[Subscription]:
    """Check the document's `notify` hooks, and take the URLs that are written out in it out of it.

    `code` is that of a run which has begun.
    """
    hooks = document.values.get("hooks")
    labels = [
        label
        for label, each in (hooks.items() if isinstance(hooks, dict) else ())
        if isinstance(each, dict) and name_key(str(each.get("name", label))) == "notify"
    ]
    if not labels or _is_the_users_own(document, code):
        return []
    assert isinstance(hooks, dict)
    given = {label: _withhold(document, ("hooks", label, "urls")) for label in labels}
    found = []
    with document.placing_errors():
        choices = check_hooks(replace(document, values={"hooks": {label: hooks[label] for label in labels}}), warn)
        for label, urls in given.items():
            if any(vars(choices[label].cadence).values()):
                raise bad_setting(("hooks", label), "sends one message at the end, so it takes no cadence.")
            if secrets.WITHHELD in urls:
                fix = f"Add hooks.{label}.urls=URL, or repeat the first command with --resume"
                warn(f"The URLs of hooks.{label} aren't stored, so it can't send to them. {fix}.")
            if urls := [each for each in urls if each != secrets.WITHHELD]:
                _require_known(urls, ("hooks", label, "urls"))
                found.append(Subscription(urls, choices[label].parameters["events"]))
    return found


def _is_the_users_own(document: Document, code: Snapshot | None) -> bool:
    with document.placing_errors():
        sources = (module.source for module in (code or snapshot_plugins(document)).modules.values())
    return any(re.search(rb"register_hook\(\s*['\"]notify['\"]", each) for each in sources)


def _withhold(document: Document, key: KeyPath) -> list[str]:
    """Return the URLs under a key. One that comes from the environment is stored as its reference anyway."""
    urls = {path: each for path, each in walk(document.get(key), key) if isinstance(each, str)}
    secrets.withhold(url for path, url in urls.items() if document.place(path).template is None)
    for path, value in list(walk(document.values)):  # also where an anchor or a reference has it from
        if isinstance(value, str) and (without := secrets.without_withheld(value)) != value:
            document.put(path, type(value)(without))
            document.places[path] = replace(document.place(path), text=None)
    return list(urls.values())


def _require_known(urls: Sequence[str], key: KeyPath) -> None:
    require_extra("notify", "The hook `notify`")
    for number, url in enumerate(urls, start=1):
        if not _apprise().add(url):
            raise bad_setting(key, f"Apprise can't read URL number {number}. Its docs give the form for each service.")


def _apprise() -> Any:
    import apprise

    logging.getLogger("apprise").disabled = True  # its lines quote the URLs
    return apprise.Apprise()


@contextmanager
def notifying(subscriptions: Sequence[Subscription], folder: Callable[[], Path | None], warn: Note) -> Iterator[None]:
    """Send a message on how the block has left the run or the sweep, unless it has found nothing to do."""
    if not subscriptions:
        yield
        return
    before, failure = _state(_summary(folder())), None
    try:
        yield
    except Exception as error:
        failure = error
        raise
    finally:
        summary = _summary(folder())
        has_changed = _state(summary) != before
        has_failed = failure is not None and not isinstance(failure, MirrorBehindError)
        # Bad usage is no end of a run, and neither is a second Ctrl-C.
        has_ended = has_changed and (summary or {}).get("status") not in ("running", "crashed", None)
        if (has_failed and not isinstance(failure, UsageError)) or (has_ended and _is_first(folder(), summary)):
            status = "failed" if has_failed or not summary else str(summary["status"])
            event = _EVENTS.get(status, status)
            urls = [url for each in subscriptions if event in each.events for url in each.urls]
            _send(urls, event, _lines(summary if has_changed else None, failure, folder()), warn)


def _summary(folder: Path | None) -> Summary | None:
    with suppress(RunnerError):
        return summarize_folder(folder) if folder else None
    return None


def _state(summary: Summary | None) -> object:
    return summary and [summary.get(key) for key in ("status", "step", "resumes", "finished", "total")]


def _is_first(folder: Path | None, summary: Summary | None) -> bool:
    """Of the processes that share a sweep, only one is to tell of its end."""
    if folder and summary and is_sweep(summary) and summary["status"] != "paused":
        name = hashlib.sha256(str(_state(summary)).encode()).hexdigest()[:8]
        try:
            (SweepFolder(folder).coordinators / f"notified-{name}").touch(exist_ok=False)
        except OSError as error:
            return not isinstance(error, FileExistsError)
    return True


def _lines(summary: Summary | None, failure: Exception | None, folder: Path | None) -> list[str]:
    """Return the title, and then the body."""
    if summary is None:
        lines = [f"{folder.name if folder else 'A run'} failed"]
    elif is_sweep(summary):
        best = summary["best"]
        lines = [sweep.headline(summary).plain, *([f"best: {sweep.trial_line(best, summary)}"] if best else [])]
    else:
        lines = [headline(summary)[0].plain, *(f"{label}: {value}" for label, value in results(summary).items())]
    if reason := (summary or {}).get("stop_reason"):
        lines.append(f"reason: {reason}")
    if failure and (not reason or isinstance(failure, MirrorBehindError)):
        lines.append(f"error: {first_lines(failure)}")
    hidden: list[str] = secrets.hide([*lines, *([f"folder: {folder}"] if folder else [])])
    return hidden


def _send(urls: Sequence[str], event: str, lines: list[str], warn: Note) -> None:
    """Nothing that goes wrong here harms the run. The cause isn't shown, since it may quote a URL."""
    delivered: list[bool] = []

    def deliver() -> None:
        with suppress(Exception):
            (sender := _apprise()).add(list(urls))
            body, kind = "\n".join(lines[1:]) or lines[0], _KINDS.get(event, "failure")
            delivered.append(bool(sender.notify(body, lines[0], kind, body_format="text")))

    if urls:
        (thread := threading.Thread(target=deliver, daemon=True)).start()
        thread.join(_SEND_SECONDS)
        if delivered != [True]:
            warn("The notification couldn't be sent to every URL. `apprise -vv -b test URL` shows why.")
