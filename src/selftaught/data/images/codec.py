"""Images of any size and mode as arrays of one shape."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice

import joblib
import numpy as np

from ...console import log
from ...errors import UserError
from ..table import Cells, Table
from .intensity import BYTES, Scale, as_bytes, fitted_range, is_out_of_range, storage
from .sources import LazyImage, Unscaled, folder_of, image_columns, with_images

DEFAULT_SIZE = 64
MIN_SIZE, MAX_SIZE = 8, 512
SHAPE_SAMPLE = 200  # images
RANGE_SAMPLE = 2000


def _sample(table: Table, max_images: int) -> Iterator[LazyImage]:
    index = table.columns.index(table.image_column or "")
    rows = islice(table.rows(), 0, None, len(table) // max_images + 1)
    return (LazyImage.of_cell(row[index], None) for row in rows)


def _unscaled_sample(table: Table, max_images: int) -> Iterator[np.ndarray]:
    """The values of those images whose format does not say what is white."""
    decoded = (image.decode(MIN_SIZE) for image in _sample(table, max_images))
    return (image.pixels for image in decoded if isinstance(image, Unscaled))


def _fit_range(table: Table) -> tuple[str, Scale]:
    """How the training images are stored, and their range."""
    storages = [storage(pixels) for pixels in _unscaled_sample(table, SHAPE_SAMPLE)]
    if not storages:
        return "bytes", BYTES
    stored = next((name for name in storages if name != "bytes"), "bytes")
    sample = _unscaled_sample(table, SHAPE_SAMPLE)
    if len(table) >= SHAPE_SAMPLE:
        sample = chain(sample, _unscaled_sample(table, RANGE_SAMPLE))
    return stored, fitted_range(pixels for pixels in sample if storage(pixels) == stored)


def _describe_scale(scale: Scale) -> str:
    return f"{scale[0]:,g} is black and {scale[1]:,g} is white"


@dataclass(frozen=True)
class ImageCodec:
    height: int
    width: int
    channels: int
    stored: str | None = None  # as the training images were; with None, as in format 1, each input suggests its range
    black: float = 0
    white: float = 255

    @classmethod
    def fit(cls, table: Table, size: int | None) -> ImageCodec:
        """The usual shape among the images, with a longer side of `size`. By default none is enlarged."""
        if size is not None and not MIN_SIZE <= size <= MAX_SIZE:
            raise UserError(f"--image-size must be from {MIN_SIZE} to {MAX_SIZE}, not {size}.")
        stored, (black, white) = _fit_range(table)
        codec = cls(0, 0, 0, stored, black, white)
        sizes = []
        coloured = False
        for lazy_image in _sample(table, SHAPE_SAMPLE):
            image = lazy_image.open(size or DEFAULT_SIZE, codec._as_bytes)
            sizes.append(image.size)
            if image.mode == "RGB" and np.ptp(np.asarray(image.resize((32, 32))), axis=2).max() > 8:
                coloured = True
        width, height = np.median(sizes, axis=0)
        factor = (size or min(max(width, height), DEFAULT_SIZE)) / max(width, height)
        height, width = (max(round(side * factor), 4) for side in (height, width))
        return replace(codec, height=height, width=width, channels=3 if coloured else 1)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    def describe(self) -> list[str]:
        colour = "colour" if self.channels == 3 else "grey"
        lines = [f"as {self.width} × {self.height} in {colour}; other proportions are cropped about the middle"]
        if (self.black, self.white) != BYTES:
            lines.append(_describe_scale((self.black, self.white)))
        return lines

    def feature_columns(self, table: Table) -> list[str]:
        return self.reader(table)[0]

    def reader(self, table: Table, without: Sequence[str] = ()) -> tuple[list[str], Callable[[Cells], np.ndarray]]:
        column = with_images(table).image_column
        if column is None and len(named := list(image_columns(table).values())) == 1:
            raise UserError(f"{table.name} names the image {named[0].source}, which is not there. Check the paths.")
        if column is None:
            raise UserError(f"{table.name} holds no images. Give a folder of them, a .npz or a .npy.")
        folder = folder_of(table)
        reported = {BYTES}

        def read(batch: Cells) -> np.ndarray:
            images = [LazyImage.of_cell(cell, folder) for cell in batch[column]]
            first = images[0]
            guessed = isinstance(first.source, np.ndarray) and storage(first.source) != self.stored
            if guessed and first.scale not in reported:
                reported.add(first.scale)
                log.info(f"  judging by these images, {_describe_scale(first.scale)}")
            return self.encode(images)

        return [column], read

    def encode(self, images: Sequence[LazyImage]) -> np.ndarray:
        """(images, height, width, channels) bytes"""
        if all(getattr(image.source, "shape", None) == self.shape for image in images):
            return np.stack([self._as_bytes(np.asarray(image.source), image.scale) for image in images])
        with ThreadPoolExecutor(min(joblib.cpu_count(), 8)) as pool:  # Pillow releases the GIL as it decodes
            return np.stack(list(pool.map(self._resized, images)))

    def flat(self, rows: np.ndarray) -> np.ndarray:
        """For a linear model."""
        return rows.reshape(len(rows), -1) / np.float32(255)

    def show(self, row: np.ndarray) -> np.ndarray:
        return row

    def _as_bytes(self, pixels: np.ndarray, suggested: Scale) -> np.ndarray:
        """By the range of the training images, so that an image alone is read as it is in a batch."""
        scale = (self.black, self.white)
        if storage(pixels) != self.stored:
            return as_bytes(pixels, suggested)
        if self.stored == "bytes":  # a model of masks may be given its own results
            is_mask = pixels.dtype == bool or (scale != BYTES and pixels.max() <= 1)
            return as_bytes(pixels, (0, 1) if is_mask else BYTES)
        if is_out_of_range(pixels, scale):
            raise UserError(
                f"An image runs from {pixels.min():,g} to {pixels.max():,g}, "
                f"but to this model {_describe_scale(scale)}. Scale the images alike."
            )
        return as_bytes(pixels, scale)

    def _resized(self, lazy_image: LazyImage) -> np.ndarray:
        from PIL import ImageOps

        image = lazy_image.open(max(self.shape), self._as_bytes).convert("RGB" if self.channels == 3 else "L")
        return np.asarray(ImageOps.fit(image, (self.width, self.height))).reshape(self.shape)
