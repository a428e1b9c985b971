"""Fetching a file from Hugging Face, with progress and with the cause of a failure."""

import io
from http import HTTPStatus

import httpx2
from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache
from huggingface_hub.utils import tqdm

from runner.errors import RunnerError, bad_setting, first_lines
from runner.models.context import BuildContext

PRESET = ("model", "preset")
_WEIGHTS = ("model.safetensors", "model.weights.h5")
_MEGABYTE = 1e6
_BY_HAND = "Or download its files elsewhere, and give their folder as model.preset."


def download(repo_id: str, filename: str, context: BuildContext) -> str:
    """Return the path of a model's file. The hub is asked only for what the cache doesn't know.

    Raises `FileNotFoundError` if the model has no such file, which is how keras-hub looks for optional ones.
    """
    cached: object = None
    try:
        cached = try_to_load_from_cache(repo_id, filename)
        if cached is None:
            bar = _progress_bar(f"Downloading {filename} of hf://{repo_id}", context)
            cached = hf_hub_download(repo_id, filename, tqdm_class=bar)
    except (OSError, RuntimeError, httpx2.HTTPError, errors.HFValidationError) as error:
        # This kind says only that the cache was no help either.
        cause = error.__cause__ or error if isinstance(error, errors.LocalEntryNotFoundError) else error
        if not _means_no_such_file(cause, repo_id, filename):
            raise _explained(cause, f"hf://{repo_id}") from error
    if not isinstance(cached, str):
        raise FileNotFoundError(f"its file {filename} wasn't found.")
    return cached


def _means_no_such_file(error: BaseException, repo_id: str, filename: str) -> bool:
    """Whether the model lacks the file. The cache remembers that only if the hub itself said so, and no mirror."""
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return True
    if isinstance(error, errors.HfHubHTTPError):
        return error.response.status_code == HTTPStatus.NOT_FOUND and filename != "config.json"
    # The weights are fetched last, so a cache that has them has all that there is.
    is_offline = isinstance(error, errors.OfflineModeIsEnabled | httpx2.ConnectError)
    return is_offline and any(isinstance(try_to_load_from_cache(repo_id, each), str) for each in _WEIGHTS)


def _explained(error: BaseException, name: str) -> RunnerError:
    if isinstance(error, errors.HFValidationError):
        return bad_setting(PRESET, f"{name} is no name of a model. Write hf://OWNER/NAME.")
    if isinstance(error, errors.GatedRepoError):
        return bad_setting(PRESET, f"{name} is gated. Accept its terms on its page, and run `hf auth login`.")
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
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


def _progress_bar(title: str, context: BuildContext) -> type[tqdm]:
    """Return a kind of bar that draws nothing itself, and tells the run's display of a large file."""

    class Bar(tqdm):
        def __init__(self, **settings: object) -> None:
            super().__init__(**settings | {"file": io.StringIO(), "disable": False})
            if (self.total or 0) > _MEGABYTE:
                context.note(f"{title} ({self.total / _MEGABYTE:,.0f} MB).")

        def display(self, msg: str | None = None, pos: int | None = None) -> None:
            if (self.total or 0) > _MEGABYTE:
                context.progress(f"{title}: {self.n / _MEGABYTE:,.0f} of {self.total / _MEGABYTE:,.0f} MB")

    return Bar
