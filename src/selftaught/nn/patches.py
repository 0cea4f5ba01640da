"""Images as a Transformer's input."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..ops import Layout
from .transformer import Batch

MEANS, DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # ImageNet's


class Patches(nn.Module):
    """A class token, then a token for each square of the image resized to `side` pixels."""

    def __init__(self, kernel: Tensor, bias: Tensor, first: Tensor, positions: Tensor, side: int) -> None:
        super().__init__()
        self.side, grid, trained = side, side // kernel.shape[-1], round((len(positions) - 1) ** 0.5)
        squares = positions[1:].T.reshape(1, -1, trained, trained)
        squares = functional.interpolate(squares, (grid, grid), mode="bicubic")[0].flatten(1).T
        self.kernel, self.offsets = nn.Parameter(kernel), nn.Parameter(squares + bias)
        self.first = nn.Parameter(first + positions[0])

    def forward(self, images: Tensor) -> Batch:
        """From (images, 1 or 3, height, width), 0 to 1"""
        images = functional.interpolate(
            images, (self.side, self.side), mode="bicubic", antialias=images.shape[2] > self.side
        )
        means, deviations = (images.new_tensor(one)[:, None, None] for one in (MEANS, DEVIATIONS))
        tokens = functional.conv2d((images.clamp(0, 1) - means) / deviations, self.kernel, stride=self.kernel.shape[-1])
        tokens = torch.cat([self.first.expand(len(images), 1, -1), tokens.flatten(2).mT + self.offsets], dim=1)
        layout = Layout([tokens.shape[1]] * len(images))
        return Batch(np.zeros(layout.starts[-1], np.int64), layout, stream=tokens.flatten(0, 1))
