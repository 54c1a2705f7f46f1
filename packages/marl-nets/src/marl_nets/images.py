"""A small convolutional front for byte images."""

from typing import cast

import torch
from torch import Tensor, nn

LARGEST_MAP = 8


class ImageEncoder(nn.Module):
    """Map uint8 images [..., C, H, W] of any size to features [..., output_size].

    Bytes are scaled to [0, 1] here and nowhere else. 3x3 convolutions halve the picture until it is at
    most 8x8; one that is that small already gets a single convolution at full resolution.
    """

    def __init__(self, shape: tuple[int, ...], output_size: int = 64) -> None:
        super().__init__()
        channels, height, width = shape
        layers: list[nn.Module] = []
        while not layers or max(height, width) > LARGEST_MAP:
            stride = 2 if max(height, width) > LARGEST_MAP else 1
            filters = 32 if layers else 16
            layers += [nn.Conv2d(channels, filters, 3, stride, padding=1), nn.ReLU()]
            channels, height, width = filters, -(-height // stride), -(-width // stride)
        flat_size = channels * height * width
        self.layers = nn.Sequential(*layers, nn.Flatten(), nn.Linear(flat_size, output_size), nn.ReLU())
        self.shape, self.output_size = tuple(shape), output_size

    @torch.no_grad()
    def init_kaiming(self) -> None:
        """Draw the weights anew so that each layer keeps its input's size, and clear the biases.

        Under torch's own start, a few lit pixels fade with every layer until the biases drown them.
        """
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(cast(Tensor, layer.bias))

    def forward(self, images: Tensor) -> Tensor:
        if images.dtype != torch.uint8:
            raise ValueError(f"Images are {images.dtype}, but must be unscaled torch.uint8 bytes.")
        if images.shape[-3:] != self.shape:
            raise ValueError(
                f"Images are {list(images.shape)}, but must end in {list(self.shape)}, channels first."
            )
        features = self.layers(images.reshape(-1, *images.shape[-3:]) / 255.0)
        return features.view(*images.shape[:-3], self.output_size)
