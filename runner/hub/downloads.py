"""Fetching a model's files from Hugging Face, with progress and with the cause of a failure."""

import io
import re
from http import HTTPStatus
from pathlib import Path

import httpx2
from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import tqdm

from runner.aliases import Note
from runner.errors import RunnerError, bad_setting, first_lines
from runner.hub import PRESET, REVISION

_HASH = re.compile(r"[0-9a-f]{7,40}")
_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "model.weights.h5")
_FAILURES = (OSError, RuntimeError, httpx2.HTTPError, errors.HFValidationError)
_MEGABYTE = 1e6
_BY_HAND = "Or download its files elsewhere, and give their folder as model.preset."


class Downloads:
    """The files of one commit of a model: the one that `revision` stands for when the first is fetched."""

    def __init__(self, revision: str | None, note: Note, progress: Note) -> None:
        self._revision, self._note, self._progress = revision, note, progress
        self.commit: str | None = None

    def fetch(self, repo_id: str, filename: str) -> str:
        """Return the path of a file. The hub is asked only for what the cache doesn't know.

        Raises `FileNotFoundError` if the model has no such file, which is how keras-hub looks for optional ones.
        """
        revision, path = self.commit or self._revision, None
        try:
            cached = try_to_load_from_cache(repo_id, filename, revision=revision)
            path = self._download(repo_id, filename, revision) if cached is None else cached
        except _FAILURES as error:
            if not _means_no_such_file(_cause_of(error), repo_id, filename, revision):
                raise _explained(_cause_of(error), f"hf://{repo_id}", self._revision) from error
        if not isinstance(path, str):
            raise FileNotFoundError(f"its file {filename} wasn't found.")
        self.commit = _commit_of(path, filename)
        return path

    def _download(self, repo_id: str, filename: str, revision: str | None) -> str:
        """Some mirrors serve only `main`. That will do as long as it is the commit that is wanted."""
        bar = _progress_bar(f"Downloading {filename} of hf://{repo_id}", self._note, self._progress)
        try:
            return str(hf_hub_download(repo_id, filename, revision=revision, tqdm_class=bar))
        except _FAILURES as error:
            if not (revision and _HASH.fullmatch(revision) and _may_lack_the_commit(_cause_of(error))):
                raise
        path = str(hf_hub_download(repo_id, filename, tqdm_class=bar))
        if not (found := _commit_of(path, filename)).startswith(revision):
            cause = f"{constants.ENDPOINT} doesn't serve the commit {revision} of hf://{repo_id}, whose main is {found}"
            raise bad_setting(REVISION, f"{cause}. Use a hub or a cache that has it, or start a new run on that one.")
        return path


def _commit_of(path: str, filename: str) -> str:
    """The cache keeps a commit's files in a folder of its name."""
    return Path(path).parts[-1 - len(Path(filename).parts)]


def _cause_of(error: BaseException) -> BaseException:
    """Look past the kind of error which says only that the cache was no help either."""
    return error.__cause__ or error if isinstance(error, errors.LocalEntryNotFoundError) else error


def _may_lack_the_commit(error: BaseException) -> bool:
    if not isinstance(error, errors.HfHubHTTPError) or isinstance(error, errors.RemoteEntryNotFoundError):
        return False
    return error.response.status_code in (HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


def _means_no_such_file(error: BaseException, repo_id: str, filename: str, revision: str | None) -> bool:
    """Whether the model lacks the file. The cache remembers that only if the hub itself said so, and no mirror."""
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return True
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code == HTTPStatus.NOT_FOUND and filename != "config.json"
    # The weights are fetched last, so a cache that has them has all that there is.
    weights = (try_to_load_from_cache(repo_id, each, revision=revision) for each in _WEIGHTS)
    is_offline = isinstance(error, errors.OfflineModeIsEnabled | httpx2.ConnectError)
    return is_offline and any(isinstance(each, str) for each in weights)


def _explained(error: BaseException, name: str, revision: str | None) -> RunnerError:
    if isinstance(error, errors.HFValidationError):
        return bad_setting(PRESET, f"{name} is no name of a model. Write hf://OWNER/NAME.")
    if isinstance(error, errors.GatedRepoError):
        return bad_setting(PRESET, f"{name} is gated. Accept its terms on its page, and run `hf auth login`.")
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    is_named = revision and not _HASH.fullmatch(revision)  # for a commit, `main` was tried too
    if is_named and status == HTTPStatus.NOT_FOUND and not isinstance(error, errors.RepositoryNotFoundError):
        return bad_setting(REVISION, f"{constants.ENDPOINT} has no branch or tag {revision!r} of {name}.")
    if isinstance(error, errors.RepositoryNotFoundError) or status == HTTPStatus.NOT_FOUND:
        return bad_setting(PRESET, f"there is no model {name}. If it is private, run `hf auth login`.")
    if isinstance(error, errors.OfflineModeIsEnabled):
        cause = "it isn't in the cache, and HF_HUB_OFFLINE is set. Unset that."
    elif isinstance(error, errors.HfHubHTTPError):
        cause = f"{constants.ENDPOINT} answers {status} {error.response.reason_phrase}."
    elif isinstance(error, httpx2.HTTPError):
        cause = f"the connection to {constants.ENDPOINT} failed ({first_lines(error)}). Check the network."
    else:
        cause = f"{first_lines(error).rstrip('.')}."
    return RunnerError(f"Can't download {name}: {cause} {_BY_HAND}")


def _progress_bar(title: str, note: Note, progress: Note) -> type[tqdm]:
    """Return a kind of bar that draws nothing itself, and tells the run's display of a large file."""

    class Bar(tqdm):
        def __init__(self, **settings: object) -> None:
            super().__init__(**settings | {"file": io.StringIO(), "disable": False})
            if (self.total or 0) > _MEGABYTE:
                note(f"{title} ({self.total / _MEGABYTE:,.0f} MB).")

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if (self.total or 0) > _MEGABYTE:
                progress(f"{title}: {self.n / _MEGABYTE:,.0f} of {self.total / _MEGABYTE:,.0f} MB")

    return Bar
