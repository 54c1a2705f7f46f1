"""The most float32 operations a second that this core reaches in a square matrix product."""

import functools

import numpy as np
import torch

from .protocol import Json, serve
from .trial import repeat


def measure(job: Json) -> Json:
    """Try both libraries, since each ships its own BLAS and either may suit the processor better."""
    rates = {}
    for size in (256, 512, 1024):
        arrays = np.random.default_rng(0).random((3, size, size), np.float32)
        tensors = torch.from_numpy(arrays)
        products = {
            "numpy": functools.partial(np.matmul, arrays[0], arrays[1], out=arrays[2]),
            "torch": functools.partial(torch.mm, tensors[0], tensors[1], out=tensors[2]),
        }
        for library, product in products.items():
            rounds = [repeat(product, job["seconds"]) for _ in range(3)]
            rates[f"{library} {size}"] = 2 * size**3 * max(each["calls"] / each["cpu"] for each in rounds)
    return {"rates": rates}


if __name__ == "__main__":
    serve(measure, "torch", "numpy")
