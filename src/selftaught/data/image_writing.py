"""Images out: as one picture, one array, or a file each. The result appears only when it is complete."""

import os
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from ..errors import UserError
from . import sinks
from .sheets import MOST_ON_A_SHEET, as_image, sheet
from .writing import file_errors, refuse_input


def file_names(names: Sequence[str]) -> list[Path]:
    """Each input's path below the folder that they all share, as a .png. Names that would clash keep their ending."""
    if all(map(str.isdigit, names)):  # an array's images
        return [Path(f"{number:0{len(str(len(names) - 1))}}.png") for number in range(len(names))]
    paths = [Path(name).absolute() for name in map(os.path.normpath, names)]
    shared = os.path.commonpath([path.parent.resolve() for path in paths])
    files = [(path.parent.resolve() / path.name).relative_to(shared) for path in paths]
    plain = [file.with_suffix(".png") for file in files]
    return (
        plain
        if len({str(file).casefold() for file in plain}) == len(plain)
        else [Path(f"{file}.png") for file in files]
    )


def write_images(
    out: Path | None,
    batches: Iterable[np.ndarray],
    names: Sequence[str],
    inputs: Sequence[Path] = (),
    overwrite: bool = False,
    across: int | None = None,
) -> None:
    kind = out.suffix.lower() if out and not out.is_dir() else ""
    if out is None or kind not in ("", ".png", ".npy"):
        raise UserError(
            "The results are images. Give --out a .png for one picture, a .npy, or a folder for a file each."
        )
    if kind == ".png" and len(names) > MOST_ON_A_SHEET:
        raise UserError(f"One picture holds at most {MOST_ON_A_SHEET:,} images. Give --out a folder or a .npy file.")
    with file_errors(out):
        if kind:
            refuse_input(out, inputs, overwrite)
        elif out.exists() and (not out.is_dir() or any(out.iterdir())) and not (overwrite and out.is_dir()):
            raise UserError(f"{out} exists already. Give a new folder, or --overwrite to replace files in it.")
        target = out.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".selftaught-", dir=target.parent) as folder:
            scratch = Path(folder) / "result"
            if kind == ".png":
                sheet(np.concatenate(list(batches)), across).save(scratch, "PNG")
            elif kind == ".npy":
                sink = sinks.Npy(out, scratch)
                for images in batches:
                    sink.write({}, {"images": images})
                sink.finish()
            else:
                files = file_names(names)
                for file, image in zip(files, (image for images in batches for image in images), strict=True):
                    (scratch / file).parent.mkdir(parents=True, exist_ok=True)
                    as_image(image).save(scratch / file, "PNG")
                for file in files if target.exists() else ():
                    (target / file).parent.mkdir(parents=True, exist_ok=True)
                    (scratch / file).replace(target / file)
            if kind or not target.exists():
                scratch.replace(target)
