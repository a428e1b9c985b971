"""A run's language model with its template, and the model that it began as."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from runner.data.sources.chat.preprocessor import ChatPreprocessor
from runner.data.sources.chat.template import ChatTemplate
from runner.display.live.reporter import Reporter
from runner.errors import RunnerError, first_lines
from runner.hub.language import LanguagePreset, architecture_in
from runner.inference.predictor import Predictor
from runner.models.language import BASE_DIGEST
from runner.rundir.tensor_file import digest_of

if TYPE_CHECKING:
    from runner.models.language.decoder import Decoder


class TunedModel:
    """Needs only the run's folder, unless the untuned model is wanted and the run has changed its weights."""

    def __init__(self, predictor: Predictor, reporter: Reporter) -> None:
        self.predictor, self.reporter, self.files = predictor, reporter, predictor.folder.model_files()
        self.preprocessor = ChatPreprocessor.from_json(predictor.spec.preprocessing[ChatPreprocessor.name])
        try:
            self.architecture = architecture_in(self.files)
            self.template = ChatTemplate(self.files, self.preprocessor.day)
            self._digest = self.files[BASE_DIGEST].decode()
        except (KeyError, ValueError, TypeError) as error:
            raise RunnerError(f"{predictor.folder.shown}/source/model is damaged: {first_lines(error)}") from error

    @property
    def decoder(self) -> Decoder:
        decoder: Decoder = self.predictor.model
        return decoder

    @property
    def preset(self) -> tuple[str, str | None]:
        """The name and the commit of the model that the run began with."""
        settings = self.predictor.document(only_model=True).values["model"]
        return settings["preset"], settings["revision"]

    @cached_property
    def has_presets_weights(self) -> bool:
        """Whether only adapters have trained, also in any run that this one started from."""
        return digest_of(self.decoder.base.arrays().values()) == self._digest

    @contextmanager
    def untuned(self) -> Iterator[None]:
        """Give the decoder the preset's weights inside the block."""
        name, revision = self.preset
        arrays = {}
        if not self.has_presets_weights:
            preset = name if name.startswith("hf://") else Path(name)
            source = LanguagePreset(preset, revision, self.reporter.note, self.reporter.progress)
            arrays = dict(source.weights(self.architecture))
            if digest_of(arrays.values()) != self._digest:
                raise RunnerError(f"{name} no longer has the weights that the run began with.")
        with self.decoder.holding(arrays):
            yield
