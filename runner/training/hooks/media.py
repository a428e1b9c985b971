"""Taking the pictures, texts and histograms that hooks log to the run's folder and to its trackers."""

from collections.abc import Iterable
from dataclasses import replace

from runner.hooks.tracker import Tracker
from runner.rundir.media import Media, MediaStore


class MediaLog:
    """Holds back what is logged before the first step, when the log may yet be cut back and trackers aren't open."""

    def __init__(self, store: MediaStore, trackers: Iterable[Tracker]) -> None:
        self._store, self._trackers = store, list(trackers)
        self._waiting: list[Media] | None = []

    def add(self, media: Media) -> None:
        """Store a value and pass it on, unless the run has that very one at that step."""
        if self._waiting is not None:
            self._waiting.append(media)
        elif self._store.add(media):
            for tracker in self._trackers:
                tracker.write_media(media)

    def start_at(self, step: int) -> None:
        """Go on from a step, once the log has been cut back to it."""
        self._store.remove_unlisted()
        waiting, self._waiting = self._waiting or [], None
        for media in waiting:
            self.add(replace(media, step=step))
