"""What a run has to show, as plain values."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class Exhibit:
    title: str


@dataclass
class Rows(Exhibit):
    columns: dict[str, list[Any]]  # a cell is a text, a number, a list of texts, or a (height, width, channels) image


@dataclass
class Confusion(Exhibit):
    labels: list[str]
    truth: np.ndarray
    predicted: np.ndarray


@dataclass
class Scatter(Exhibit):
    truth: np.ndarray
    predicted: np.ndarray


@dataclass
class Histogram(Exhibit):
    scores: np.ndarray
    threshold: float


@dataclass
class Gallery(Exhibit):
    rows: dict[str, np.ndarray]  # a caption → (images, height, width, channels) bytes
