"""Print the best speed of 60 large `torch.mm` calls, as JSON: the ceiling for training on this machine."""

import json
import sys
import time

import torch

DTYPES = {"32-true": torch.float32, "bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


def main(device: str, precision: str) -> None:
    """Time the products."""
    size = 8192 if device == "cuda" else 2048
    left, right, product = torch.randn(3, size, size, device=device, dtype=DTYPES[precision])
    best = float("inf")
    for _ in range(60):
        start = time.perf_counter()
        torch.mm(left, right, out=product)[0, 0].item()  # reading a value waits for a GPU
        best = min(best, time.perf_counter() - start)
    gpu = torch.cuda.get_device_name() if device == "cuda" else None
    print(json.dumps({"gflops": 2 * size**3 / best / 1e9, "torch": torch.__version__, "gpu": gpu}))


if __name__ == "__main__":
    main(*sys.argv[1:])
