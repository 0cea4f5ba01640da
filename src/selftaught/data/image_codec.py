"""Images of any size and mode as arrays of one shape."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any

import joblib
import numpy as np

from ..errors import UserError
from .pictures import Picture, as_bytes, with_pictures
from .table import Table, cell_text

DEFAULT_SIZE, SMALLEST_SIZE, LARGEST_SIZE = 64, 8, 512
LOOKED_AT = 200


@dataclass(frozen=True)
class ImageCodec:
    height: int
    width: int
    channels: int

    @classmethod
    def fit(cls, table: Table, size: int | None) -> "ImageCodec":
        """The usual shape among the images, with a longer side of `size`. By default none is enlarged."""
        if size is not None and not SMALLEST_SIZE <= size <= LARGEST_SIZE:
            raise UserError(f"--image-size must be from {SMALLEST_SIZE} to {LARGEST_SIZE}, not {size}.")
        place, sizes, coloured = table.columns.index(table.pictures or ""), [], False
        for row in islice(table.rows(), 0, None, len(table) // LOOKED_AT + 1):
            image = row[place].open(size or DEFAULT_SIZE)
            sizes.append(image.size)
            coloured |= image.mode == "RGB" and bool(np.ptp(np.asarray(image.resize((32, 32))), axis=2).max() > 8)
        width, height = np.median(sizes, axis=0)
        factor = (size or min(max(width, height), DEFAULT_SIZE)) / max(width, height)
        return cls(max(round(height * factor), 4), max(round(width * factor), 4), 3 if coloured else 1)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def describe(self) -> list[str]:
        colour = "colour" if self.channels == 3 else "grey"
        return [f"as {self.width} × {self.height} in {colour}; other proportions are cropped about the middle"]

    def never_labels(self, table: Table) -> list[str]:
        return self.reader(table)[0]

    def reader(self, table: Table, without: Sequence[str] = ()) -> tuple[list[str], Callable[[dict[str, list]], Any]]:
        if (column := with_pictures(table).pictures) is None:
            raise UserError(f"{table.name} holds no images. Give a folder of them, a .npz or a .npy.")
        folder = table.paths[0].parent if table.paths else None

        def pictures(cells: list[Any]) -> list[Picture]:
            return [one if isinstance(one, Picture) else Picture.named(cell_text(one), folder) for one in cells]

        return [column], lambda batch: self.encode(pictures(batch[column]))

    def encode(self, pictures: Sequence[Picture]) -> np.ndarray:
        """(images, height, width, channels) bytes"""
        if all(getattr(one.source, "shape", None) == self.shape for one in pictures):
            return as_bytes(np.stack([one.source for one in pictures]), pictures[0].scale)
        with ThreadPoolExecutor(min(joblib.cpu_count(), 8)) as pool:  # Pillow lets go of the interpreter as it decodes
            return np.stack(list(pool.map(self._fitted, pictures)))

    def flat(self, rows: np.ndarray) -> np.ndarray:
        """For a linear model."""
        return rows.reshape(len(rows), -1) / np.float32(255)

    def show(self, row: np.ndarray) -> np.ndarray:
        return row

    def _fitted(self, picture: Picture) -> np.ndarray:
        from PIL import ImageOps

        image = picture.open(max(self.shape)).convert("RGB" if self.channels == 3 else "L")
        return np.asarray(ImageOps.fit(image, (self.width, self.height))).reshape(self.shape)
