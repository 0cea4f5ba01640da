"""Images as a table: a folder of files, an array, or a column of file names. Pixels are read only when wanted."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...errors import UserError, require_extra
from ..table import Row, Table, cell_text, name_key
from .intensity import BYTES, Scale, as_bytes, value_range
from .sheets import as_image

if TYPE_CHECKING:
    from PIL.Image import Image

_SUFFIX = re.compile(r"\.(png|jpe?g|jfif|bmp|gif|webp|tiff?|pgm|ppm|avif|hei[cf])\Z", re.IGNORECASE)
MAX_PIXELS = 170_000_000  # just under the limit that Pillow itself keeps
IMAGE = "image"
_EXIF_ORIENTATION = 0x0112
_TRANSPOSES = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE"}  # by orientation
_TRANSPOSES |= {6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90"}


class Unscaled(NamedTuple):
    """Values whose format does not say what is white, with the range that they suggest."""

    pixels: np.ndarray
    scale: Scale


class LazyImage(str):
    """An image's name, which is what a result file shows, and the way to its pixels."""

    source: Path | Image | np.ndarray  # an array is (height, width, channels)
    scale: Scale  # for an array: the range that it and its neighbours suggest

    @classmethod
    def of(cls, name: str, source: Path | Image | np.ndarray, scale: Scale = BYTES) -> LazyImage:
        image = cls(name)
        image.source = source
        image.scale = scale
        return image

    @classmethod
    def of_cell(cls, cell: object, folder: Path | None) -> LazyImage:
        if isinstance(cell, LazyImage):
            return cell
        name = cell_text(cell)
        if not name.strip():
            raise UserError("A row names no image. Fill it in, or remove the row.")
        return cls.of(name, (folder or Path()) / name)

    def decode(self, min_size: int | None = None) -> Image | Unscaled:
        """Upright. A JPEG is decoded no larger than `min_size` needs."""
        if isinstance(self.source, np.ndarray):
            return Unscaled(self.source, self.scale)
        image = _upright(_load(self.source, min_size) if isinstance(self.source, Path) else self.source)
        if not image.mode.startswith(("I", "F")):
            return image
        pixels = np.asarray(image)[..., None]
        return Unscaled(pixels, (0, 65_535) if ";16" in image.mode else value_range(pixels))

    def open(
        self, min_size: int | None = None, to_bytes: Callable[[np.ndarray, Scale], np.ndarray] = as_bytes
    ) -> Image:
        """As grey or RGB, on white where it was transparent."""
        from PIL import Image

        decoded = self.decode(min_size)
        image = as_image(to_bytes(*decoded)) if isinstance(decoded, Unscaled) else decoded
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image if image.mode in ("L", "RGB") else image.convert("RGB")


def _load(file: Path, min_size: int | None) -> Image:
    from PIL import Image

    if file.suffix.lower() in (".heic", ".heif"):
        require_extra("pillow_heif", "heic").register_heif_opener()
    try:
        with Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            image.draft(None, (2 * min_size, 2 * min_size) if min_size else None)
            image.load()
            return image
    except Image.DecompressionBombError:
        raise UserError(f"{file} has more than the limit of {MAX_PIXELS:,} pixels. Shrink it.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{file} cannot be read as an image ({error}). Mend it, or move it away.") from None


def _upright(image: Image) -> Image:
    """Unlike `ImageOps.exif_transpose`, this does not write the other tags back, which fails if one is malformed."""
    from PIL.Image import Transpose

    image.load()
    method = None
    with contextlib.suppress(Exception):  # Pillow raises half a dozen kinds for bad EXIF, and the pixels are sound
        method = _TRANSPOSES.get(image.getexif().get(_EXIF_ORIENTATION, 1))
    return image if method is None else image.transpose(Transpose[method])


def is_image_name(name: object) -> bool:
    return _SUFFIX.search(str(name)) is not None


def _image_table(name: str, images: Callable[[], Iterable[LazyImage]], length: int, labels: Row | None) -> Table:
    if labels is None:
        return Table(name, [IMAGE], lambda: zip(images()), length, image_column=IMAGE)
    return Table(name, [IMAGE, "label"], lambda: zip(images(), labels, strict=True), length, image_column=IMAGE)


def files_table(name: str, files: list[Path], root: Path | None = None) -> Table:
    """Where they are in subfolders of `root`, those are their labels."""
    labels = [file.parent.relative_to(root).as_posix().removeprefix(".") for file in files] if root else []
    images = [LazyImage.of(str(file), file) for file in files]
    return replace(_image_table(name, lambda: images, len(images), labels if any(labels) else None), paths=files)


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    return np.moveaxis(pixels, -3, -1) if pixels.shape[-1] > 4 >= pixels.shape[-3] else pixels


def array_table(name: str, pixels: np.ndarray, labels: Row | None = None) -> Table:
    """(images, height, width), with channels last or first or none"""
    if pixels.ndim == 3:
        is_one_colour_image = pixels.shape[2] in (3, 4)
        pixels = pixels[None] if is_one_colour_image else pixels[..., None]
    if pixels.ndim == 4:
        pixels = _channels_last(pixels)
    if pixels.ndim != 4 or not 0 < pixels.shape[3] <= 4 or pixels.dtype.kind not in "biuf" or 0 in pixels.shape[1:]:
        raise UserError(
            f"{name} has the shape {pixels.shape}. Images are numbers as (images, height, width, channels)."
        )
    scale = value_range(pixels)

    def images() -> Iterator[LazyImage]:
        return (LazyImage.of(str(index), image, scale) for index, image in enumerate(pixels))

    return _image_table(name, images, len(pixels), labels)


def list_table(name: str, items: Sequence[Image | np.ndarray]) -> Table:
    """From Pillow images or arrays, which may differ in size."""
    sources = [_channels_last(np.atleast_3d(np.asarray(item))) if hasattr(item, "ndim") else item for item in items]
    values = [source.ravel() for source in sources[:64] if isinstance(source, np.ndarray)]
    scale = value_range(np.concatenate(values or [np.zeros(1)]))
    images = [LazyImage.of(str(index), source, scale) for index, source in enumerate(sources)]
    return _image_table(name, lambda: images, len(images), None)


def with_images(table: Table, ignore: Sequence[str] = ()) -> Table:
    """A table with a column of image files' names, which are relative to its own file, as a table of images."""
    if table.image_column is not None:
        return table
    ignored = set(map(name_key, ignore))
    columns = [
        column
        for column, image in image_columns(table).items()
        if name_key(column) not in ignored and isinstance(image.source, Path) and image.source.is_file()
    ]
    if len(columns) != 1:
        return table
    return replace(resolve_images(table, columns, allow_blanks=False), image_column=columns[0])


def image_columns(table: Table) -> dict[str, LazyImage]:
    """Each column that begins with an image's name, and that image."""
    first = {column: next(filter(cell_text, cells), "") for column, cells in table.head().items()}
    return {column: LazyImage.of_cell(cell, folder_of(table)) for column, cell in first.items() if is_image_name(cell)}


def folder_of(table: Table) -> Path:
    return table.paths[0].parent if table.paths else Path()


def named_from(cell: object, folder: Path) -> object:
    """An image file as a table in `folder` must name it. Any other cell is left as it is."""
    if not (isinstance(cell, LazyImage) and isinstance(cell.source, Path)) or Path(cell).is_absolute():
        return cell
    file, folder = cell.source.absolute(), folder.resolve()
    return os.path.relpath(file, folder) if file.anchor == folder.anchor else str(file)


def resolve_images(table: Table, columns: Sequence[str], allow_blanks: bool) -> Table:
    """The table with each name in these columns as a `LazyImage` in the table's own folder."""
    indices = [table.columns.index(column) for column in columns]
    folder = folder_of(table)

    def rows() -> Iterator[Row]:
        for row in map(list, table.rows()):
            for index in indices:
                if not allow_blanks or cell_text(row[index]).strip():
                    row[index] = LazyImage.of_cell(row[index], folder)
            yield row

    return replace(table, rows=rows)
