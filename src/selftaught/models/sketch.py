"""A GAN's starting point, worked out in seconds: the data's principal components, and clusters among them."""

import warnings

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..nn.convolutional import Gan, from_bytes
from .signal_training import principal_components

CLUSTER_IMAGES, MOST_CLUSTERS = 50, 48
SHARED = 0.1  # of a cluster's covariance is that of all the clusters, so that a small one copies none of its images


def cluster_count(images: int) -> int:
    return int(np.clip(images // CLUSTER_IMAGES, 1, MOST_CLUSTERS))


def _outlines(images: np.ndarray) -> np.ndarray:
    """Where the edges are, whatever the light and colour. Images that differ in that would blend into ghosts."""
    grey = functional.adaptive_avg_pool2d(from_bytes(torch.from_numpy(images)).mean(1, keepdim=True), 32)
    edges = functional.normalize((grey - functional.avg_pool2d(grey, 7, 1, 3, count_include_pad=False)).flatten(1))
    mean, directions, _ = principal_components(edges.numpy(), 32)
    return ((edges - mean) @ directions.T).numpy()


def codes_of(gan: Gan, images: Tensor) -> Tensor:
    """The codes whose sketches are nearest to these images."""
    sketch = gan.generator.sketch
    return (
        ((2 * images - 1).permute(0, 2, 3, 1).flatten(1) - sketch.bias)
        @ sketch.weight
        / sketch.weight.square().sum(0).clamp(min=1e-6)
    )


@torch.no_grad()
def fit_sketch(gan: Gan, images: np.ndarray) -> None:
    from scipy.cluster.vq import kmeans2

    mean, directions, deviations = principal_components(
        images.reshape(len(images), -1) / np.float32(127.5) - 1, gan.config.code_size
    )
    gan.generator.sketch.weight.zero_()[:, : len(directions)] = directions.T * deviations
    gan.generator.sketch.bias.copy_(mean)
    codes, clusters = codes_of(gan, from_bytes(torch.from_numpy(images))).double(), gan.clusters
    with warnings.catch_warnings(action="ignore"):  # of empty clusters, which get no share
        members = torch.from_numpy(
            kmeans2(_outlines(images), len(clusters.shares), 15, minit="points", seed=0)[1]
        ).long()
    counts = torch.bincount(members, minlength=len(clusters.shares))
    means = codes.new_zeros(clusters.means.shape).index_add(0, members, codes) / counts.clamp(min=1)[:, None]
    offsets = codes - means[members]
    own = torch.stack([(part := offsets[members == one]).T @ part / max(len(part), 1) for one in range(len(counts))])
    values, vectors = torch.linalg.eigh(torch.lerp(own, offsets.T @ offsets / len(codes), SHARED))
    counts = counts * (counts >= min(5, int(counts.max())))
    for target, fitted in [
        (clusters.shares, counts / counts.sum()),
        (clusters.means, means),
        (clusters.roots, vectors * values.clamp(min=0).sqrt()[:, None]),
    ]:
        target.copy_(fitted)
