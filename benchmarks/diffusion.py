"""Small models in the manner of Stable Diffusion's, for benchmarks/models.py."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LATENTS = 4  # channels


def _convolution(before: int, after: int) -> nn.Module:
    return nn.Conv2d(before, after, 3, padding=1)


def _normed_convolution(before: int, after: int) -> nn.Module:
    return nn.Sequential(nn.GroupNorm(32, before), nn.SiLU(), _convolution(before, after))


def _upsampling(channels: int) -> nn.Module:
    return nn.Sequential(nn.Upsample(scale_factor=2), _convolution(channels, channels))


class UNetBlock(nn.Module):
    """A residual block. With a `condition`, an embedding of that width is added in its middle."""

    def __init__(self, before: int, after: int, condition: int = 0) -> None:
        super().__init__()
        self.first = _normed_convolution(before, after)
        self.second = _normed_convolution(after, after)
        self.time = nn.Sequential(nn.SiLU(), nn.Linear(condition, after)) if condition else None
        self.shortcut = nn.Identity() if before == after else nn.Conv2d(before, after, 1)

    def forward(self, x: Tensor, embedding: Tensor | None = None) -> Tensor:
        h = self.first(x)
        if self.time:
            h = h + self.time(embedding)[:, :, None, None]
        return self.shortcut(x) + self.second(h)


class Decoder(nn.Module):
    """A VAE's decoder. Each width after the first has images of twice the side, and two blocks."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.layers = nn.Sequential(_convolution(LATENTS, widths[0]), UNetBlock(widths[0], widths[0]))
        for before, after in pairwise(widths):
            self.layers.extend([_upsampling(before), UNetBlock(before, after), UNetBlock(after, after)])
        self.layers.append(_convolution(widths[-1], 3))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


class _Attention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(32, channels)
        self.heads = nn.Linear(channels, 3 * channels)
        self.mixer = nn.Linear(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        tokens = self.norm(x).flatten(2).transpose(1, 2)
        q, k, v = self.heads(tokens).unflatten(-1, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        mixed = self.mixer(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + mixed.transpose(1, 2).reshape(x.shape)


class UNet(nn.Module):
    """Each width after the first has images of half the side. The way up joins what the way down gave."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.condition = 4 * widths[0]
        steps = list(pairwise(widths))
        self.start = _convolution(LATENTS, widths[0])
        self.down = nn.ModuleList(UNetBlock(outer, outer, self.condition) for outer, _ in steps)
        self.shrinking = nn.ModuleList(nn.Conv2d(outer, inner, 3, 2, 1) for outer, inner in steps)
        self.middle = UNetBlock(widths[-1], widths[-1], self.condition)
        self.attention = _Attention(widths[-1])
        self.growing = nn.ModuleList(_upsampling(inner) for _, inner in reversed(steps))
        self.up = nn.ModuleList(
            UNetBlock(outer + inner, outer, self.condition) for outer, inner in reversed(steps)
        )
        self.end = _normed_convolution(widths[0], LATENTS)

    def forward(self, x: Tensor, embedding: Tensor) -> Tensor:
        x, skipped = self.start(x), []
        for block, shrink in zip(self.down, self.shrinking, strict=True):
            skipped.append(block(x, embedding))
            x = shrink(skipped[-1])
        x = self.attention(self.middle(x, embedding))
        for grow, block in zip(self.growing, self.up, strict=True):
            x = block(torch.cat([grow(x), skipped.pop()], 1), embedding)
        return self.end(x)
