"""Folders of small pictures."""

from pathlib import Path

import numpy as np
from PIL import Image

COLOURS = {"=red": (220, 30, 30), "blue sky": (30, 30, 220)}


def save_picture(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


def colour_folder(root, each=12):
    """Pictures of mixed sizes and formats."""
    generator = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        for index in range(each):
            pixels = np.clip(generator.normal(colour, 20, (*generator.integers(8, 30, 2), 3)), 0, 255).astype("uint8")
            save_picture(f"{root}/{name}/{index:02}.{('png', 'JPG', 'bmp')[index % 3]}", Image.fromarray(pixels))
    return Path(root)
