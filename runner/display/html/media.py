"""What a report shows of the pictures, texts and histograms that hooks have logged."""

import base64
from dataclasses import dataclass

from runner.aliases import JsonObject
from runner.display.console import safe
from runner.rundir.media import Histogram, Media, MediaStore, MediaType

_MOST_SHOWN = 8  # of each name
_MOST_CHARACTERS = 4000


@dataclass(frozen=True)
class Card:
    """One logged value. Which of the last three fields it has depends on its type."""

    caption: str
    source: str = ""  # a picture as a data URL
    lines: tuple[str, ...] = ()
    bars: tuple[float, ...] = ()  # from 0 to 1


@dataclass(frozen=True)
class Gallery:
    """The values of one name and type, thinned evenly. The first and the last are always shown."""

    name: str
    type: MediaType
    cards: list[Card]
    logged: int


def galleries(store: MediaStore) -> list[Gallery]:
    """Return a gallery for each name that the run has logged under."""
    groups: dict[tuple[str, str], list[JsonObject]] = {}
    for record in store.records():
        groups.setdefault((str(record.get("name")), str(record.get("type"))), []).append(record)
    found = []
    for records in groups.values():
        chosen = sorted({round(index * (len(records) - 1) / (_MOST_SHOWN - 1)) for index in range(_MOST_SHOWN)})
        if shown := [media for index in chosen if (media := store.load(records[index]))]:
            found.append(Gallery(shown[0].name, shown[0].type, list(map(_card, shown)), len(records)))
    return found


def _card(media: Media) -> Card:
    caption = f"step {media.step:,}"
    if media.type == "image":
        return Card(caption, source=f"data:image/png;base64,{base64.b64encode(media.content).decode()}")
    if media.type == "text":
        cut = f", cut short; all of it is in {media.file}" * (len(media.text) > _MOST_CHARACTERS)
        return Card(caption + cut, lines=tuple(map(safe, media.text[:_MOST_CHARACTERS].expandtabs().splitlines())))
    counts = media.histogram["counts"]
    return Card(f"{caption}: {_spread(media.histogram)}", bars=tuple(count / (max(counts) or 1) for count in counts))


def _spread(histogram: Histogram) -> str:
    low, high, mean = (f"{each:.3g}" for each in (histogram["edges"][0], histogram["edges"][-1], histogram["mean"]))
    others = f", {histogram['non_finite']:,} not finite" if histogram["non_finite"] else ""
    return f"{low} to {high}, mean {mean}{others}"
