"""Images as a table: a folder of files, an array, or a column of file names. Pixels are read only when wanted."""

from __future__ import annotations

import warnings
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import UserError
from .sheets import as_image
from .source import Source
from .table import Row, Table, cell_text, listed, name_key

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    ".png",
    ".jpg",
    ".jpeg",
    ".jfif",
    ".bmp",
    ".gif",
    ".webp",
    ".tif",
    ".tiff",
    ".pgm",
    ".ppm",
    ".avif",
    ".heic",
    ".heif",
)
MAX_PIXELS = 170_000_000  # just under the limit that Pillow itself keeps
IMAGE = "image"


class Picture(str):
    """An image's name, which is what a result file shows, and the way to its pixels."""

    source: Any  # a path, a Pillow image, or a (height, width, channels) array
    scale: tuple[float, float]  # for an array: the values of black and of white

    @classmethod
    def of(cls, name: str, source: Any, scale: tuple[float, float] = (0, 255)) -> Picture:
        picture = cls(name)
        picture.source, picture.scale = source, scale
        return picture

    @classmethod
    def named(cls, name: str, folder: Path | None) -> Picture:
        if not name.strip():
            raise UserError("A row names no image. Fill it in, or remove the row.")
        return cls.of(name, (folder or Path()) / name)

    def open(self, least: int | None = None) -> Image:
        """Upright, as grey or RGB, on white where it was transparent. A JPEG is decoded no larger than it need be."""
        from PIL import Image, ImageOps

        image = self.source
        if isinstance(image, np.ndarray):
            image = as_image(as_bytes(image, self.scale))
        elif isinstance(image, Path):
            image = self._decoded(least)
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, not scale them
            pixels = np.asarray(image)
            return as_image(as_bytes(pixels[..., None], (0, 65_535) if ";16" in image.mode else value_range(pixels)))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode in ("L", "RGB") else image.convert("RGB")

    def _decoded(self, least: int | None) -> Image:
        from PIL import Image

        if self.source.suffix.lower() in (".heic", ".heif"):
            try:
                import pillow_heif
            except ImportError:
                raise UserError(f"{self.source} is a HEIC photo. Install selftaught[heic] to read it.") from None
            pillow_heif.register_heif_opener()
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(self.source) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise Image.DecompressionBombError
                image.draft(None, (2 * least, 2 * least) if least else None)
                image.load()
                return image
        except Image.DecompressionBombError:
            raise UserError(f"{self.source} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it.") from None
        except (OSError, SyntaxError, ValueError) as error:
            raise UserError(f"{self.source} cannot be read as an image ({error}). Mend it, or move it away.") from None


def as_bytes(pixels: np.ndarray, scale: tuple[float, float]) -> np.ndarray:
    if pixels.dtype == np.uint8 and scale == (0, 255):
        return pixels
    return np.rint((pixels.astype(np.float32) - scale[0]) * (255 / (scale[1] - scale[0]))).clip(0, 255).astype(np.uint8)


def value_range(pixels: np.ndarray) -> tuple[float, float]:
    """The usual range that holds these values. Noise may have pushed a few of them outside it."""
    if pixels.dtype == np.uint8 and pixels[:: len(pixels) // 256 + 1].max(initial=0) > 1:
        return 0, 255
    some = pixels[:: len(pixels) // 256 + 1].astype(np.float32)
    if not np.isfinite(some).all():
        raise UserError("The images hold values that are not numbers. Replace them.")
    if some.max(initial=0) <= (4 if pixels.dtype.kind == "f" else 1):
        # Noise on 0 to 1 leaves it at both ends, where -1 to 1 has many negative values and none above 1.
        return (-1, 1) if (some < -0.05).mean() > 0.02 and (some.max() <= 1.001 or some.mean() < 0) else (0, 1)
    return (0, 255) if np.quantile(some, 0.95) < 512 else (0, 65_535)


def is_picture(name: Any) -> bool:
    return str(name).lower().endswith(SUFFIXES)


def files_table(name: str, files: Sequence[Path], root: Path | None = None) -> Table:
    """Where they are in subfolders of `root`, those are their labels."""
    labels = [file.parent.relative_to(root).as_posix().removeprefix(".") for file in files] if root else []
    rows = [
        (Picture.of(str(file), file), label) for file, label in zip(files, labels or [""] * len(files), strict=True)
    ]
    width = 1 + any(labels)
    return Table(
        name, [IMAGE, "label"][:width], lambda: (row[:width] for row in rows), len(rows), list(files), pictures=IMAGE
    )


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    return np.moveaxis(pixels, -3, -1) if pixels.shape[-1] > 4 >= pixels.shape[-3] else pixels


def array_table(name: str, images: np.ndarray, labels: Any = None) -> Table:
    """(images, height, width), with channels last or first or none"""
    if images.ndim == 3:
        images = (
            images[None] if min(images.shape[2], 5) in (3, 4) else images[..., None]
        )  # one colour image, or many grey
    images = _channels_last(images) if images.ndim == 4 else images
    if images.ndim != 4 or not 0 < images.shape[3] <= 4 or images.dtype.kind not in "biuf" or 0 in images.shape[1:]:
        raise UserError(
            f"{name} has the shape {images.shape}. Images are numbers as (images, height, width, channels)."
        )
    scale = value_range(images)
    notes = [f"{scale[0]} is black and {scale[1]:,} is white"] * (scale != (0, 255))

    def rows() -> Iterator[Row]:
        pictures = (Picture.of(str(number), image, scale) for number, image in enumerate(images))
        return zip(pictures) if labels is None else zip(pictures, np.ravel(labels).tolist(), strict=True)

    return Table(name, [IMAGE, "label"][: 1 + (labels is not None)], rows, len(images), notes=notes, pictures=IMAGE)


def listed_table(name: str, images: Sequence[Any]) -> Table:
    """From Pillow images or arrays, which may differ in size."""
    arrays = [_channels_last(np.atleast_3d(one)) if hasattr(one, "ndim") else None for one in images]
    scale = value_range(np.concatenate([one.ravel() for one in arrays[:64] if one is not None] or [np.zeros(1)]))
    rows = [(Picture.of(str(n), images[n] if one is None else one, scale),) for n, one in enumerate(arrays)]
    return Table(name, [IMAGE], lambda: rows, len(rows), pictures=IMAGE)


def with_pictures(table: Table, ignore: Sequence[str] = ()) -> Table:
    """A table with a column of image files' names, which are relative to its own file, as a table of images."""
    if table.pictures is not None:
        return table
    sample, ignored = table.sample(50, 50), list(map(name_key, ignore))
    first = {
        name: next((cell for cell in sample[name] if cell_text(cell)), "")
        for name in sample
        if name_key(name) not in ignored
    }
    folder = table.paths[0].parent if table.paths else Path()
    named = [name for name, cell in first.items() if is_picture(cell) and (folder / str(cell)).is_file()]
    if len(named) != 1:
        return table
    place = table.columns.index(named[0])

    def rows() -> Iterator[Row]:
        for row in table.rows():
            yield [*row[:place], Picture.named(cell_text(row[place]), folder), *row[place + 1 :]]

    return replace(table, rows=rows, pictures=named[0])


def load_arrays(source: Source) -> tuple[np.ndarray, Any]:
    """The data in a .npy or .npz file, memory-mapped, and its labels if it has them."""
    try:
        if not zipfile.is_zipfile(source.path):
            return np.asarray(np.load(source.path, mmap_mode="r")), None
        arrays = {}
        with zipfile.ZipFile(source.path) as archive:
            for member in archive.infolist():
                source.check_expansion(member.file_size)
                with archive.open(member) as stream:
                    unpacked = Source.copy_of(source.name, stream)
                arrays[member.filename.removesuffix(".npy")] = np.asarray(np.load(unpacked.path, mmap_mode="r"))
    except UserError:
        raise
    except Exception as error:  # NumPy and zipfile raise half a dozen kinds
        raise UserError(f"{source.name} is not a NumPy file of numbers ({error}). Save it again.") from None
    data = [name for name, array in arrays.items() if array.ndim > 1 and array.size > len(array)]
    if len(data) != 1:
        raise UserError(
            f"{source.name} holds {listed(list(arrays))}. Save one array of data, and at most one of labels."
        )
    labels = [array for array in arrays.values() if array.ndim and array.size == len(array) == len(arrays[data[0]])]
    return arrays[data[0]], labels[0] if len(labels) == 1 else None
