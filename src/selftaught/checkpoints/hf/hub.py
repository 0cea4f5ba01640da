"""The folder of a published model: the user's own, or a snapshot in the Hugging Face hub's download cache."""

import glob
import json
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from ...console import log
from ...errors import UserError
from ...training.record import Json
from ..tensor_files import Readers, tensor_readers
from .family import Unusable

CONFIG = "config.json"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
MAX_TIMEOUT = 2_000_000  # seconds; more, as some set to mean "never", overflows the selector that httpx2 waits on


def locate(name: str) -> Path:
    """A folder that has the model's config.json. `fetch` brings its other files."""
    folder = Path(name)
    if not folder.is_dir():
        is_path = folder.exists() or ("/" in name and folder.parent.is_dir())
        if is_path or not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", name, re.ASCII):
            raise UserError(f"There is no model folder {name!r}. Check the path.")
        from huggingface_hub import try_to_load_from_cache

        with _asking_hub(name):
            cached = try_to_load_from_cache(name, CONFIG)
            folder = Path(cached).parent if isinstance(cached, str) else _start_snapshot(name)
    if not (folder / CONFIG).is_file():
        raise UserError(f"{name} is not a model folder: it has no selftaught.json or {CONFIG}.")
    return folder


def fetch(name: str, folder: Path, files: Collection[str]) -> bool:
    """Downloads those of these files that the model has and the folder lacks, and says whether it has any.

    Afterwards a file is absent only if the hub has said so. Any failure is an error.
    """
    paths = [inside(folder, file) for file in files]
    if folder != Path(name):
        with _asking_hub(name):
            _download(name, folder, files)
    return any(path.is_file() for path in paths)


def inside(folder: Path, file: str) -> Path:
    if ".." in Path(file).parts or Path(file).is_absolute():
        raise Unusable(f"refers to {file!r}, which is outside the model.")
    return folder / file


def read_json(folder: Path, file: str) -> Json:
    """Empty, if there is no such file."""
    path = inside(folder, file)
    return json.loads(path.read_text("utf-8-sig")) if path.is_file() else {}


def existing(folder: Path, file: str) -> Path:
    if not (folder / file).is_file():
        raise Unusable(f"lacks {file}. Get a fresh copy.")
    return folder / file


def weight_readers(name: str, folder: Path) -> Readers:
    for file in WEIGHT_FILES:
        if fetch(name, folder, [file]):
            return tensor_readers(folder / file)
        index = f"{file}.index.json"
        if fetch(name, folder, [index]):
            shards = sorted(set(read_json(folder, index)["weight_map"].values()))
            fetch(name, folder, shards)
            return {key: read for shard in shards for key, read in tensor_readers(existing(folder, shard)).items()}
    raise UserError(f"{name} has no {' or '.join(WEIGHT_FILES)}.")


def _start_snapshot(name: str, commit: str | None = None) -> Path:
    """Caches the config and the list of the repository's files."""
    from huggingface_hub import model_info, snapshot_download, utils

    model_info(name, timeout=30)  # raises the hub's errors, which `snapshot_download` may pass over
    with utils.disable_progress_bars():
        return Path(snapshot_download(name, revision=commit, allow_patterns=CONFIG))


def _download(name: str, snapshot: Path, files: Collection[str]) -> None:
    import huggingface_hub

    commit = snapshot.name  # so that all files are of one version
    uncached = {file for file in files if huggingface_hub.try_to_load_from_cache(name, file, revision=commit) is None}
    missing = sorted(uncached & _listing(name, snapshot)) if uncached else []
    weights = [file for file in missing if file.endswith((".safetensors", ".bin"))]
    if weights:
        log.info(f"Downloading {', '.join(weights)} of {name}")
    if missing:
        with nullcontext() if weights else huggingface_hub.utils.disable_progress_bars():
            huggingface_hub.snapshot_download(name, revision=commit, allow_patterns=list(map(glob.escape, missing)))


def _listing(name: str, snapshot: Path) -> set[str]:
    """The repository's files, from the list that `snapshot_download` caches."""
    try:  # importing the library's own reader of this file takes 0.2 s
        return set(read_json(snapshot.parents[1], f"trees/{snapshot.name}.json")["files"].keys())
    except ValueError, KeyError, AttributeError:
        from huggingface_hub import errors, get_cached_repo_tree
    try:
        files = get_cached_repo_tree(name, revision=snapshot.name)
    except errors.CachedRepoTreeNotFoundError:
        _start_snapshot(name, snapshot.name)
        files = get_cached_repo_tree(name, revision=snapshot.name)
    return {file.path for file in files}


@contextmanager
def _asking_hub(name: str) -> Iterator[None]:
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT)
    try:
        yield
    except Exception as error:  # which kinds depends on the hub library's HTTP client
        raise UserError(_explain(name, error)) from error


def _explain(name: str, error: BaseException) -> str:
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    status = error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None
    if isinstance(error, errors.GatedRepoError):
        return f"{name} is gated. Accept its terms on its page on the hub, then sign in with `hf auth login`."
    if status in (401, 404) or isinstance(error, errors.HFValidationError):
        return (
            f"{name!r} is not a folder, and the hub has no such model open to you. "
            "Check the name; for a private model, sign in with `hf auth login`."
        )
    if status == 403:
        return f"{name!r} is not a folder, and the hub forbids it (HTTP 403). Check the name and your token."
    if status == 429:
        return f"Cannot get {name}: the hub has had too many requests (HTTP 429). Try again in a few minutes."
    if status is not None:
        return f"Cannot get {name}: the hub is unavailable (HTTP {status}). Try again later."
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError):
        return f"Cannot store {name} in the download cache: {error.strerror}. Mend that, or set HF_HOME elsewhere."
    return (
        f"{name!r} is not a folder, nor whole in the download cache, and the hub cannot be reached "
        f"({type(error).__name__}). Check the name and the connection."
    )
