"""A plain PyTorch loop: a tied word-level LSTM as a tutorial would train it. Prints its speed as JSON."""

import argparse
import json
import time
from pathlib import Path

import torch
from torch import Tensor, nn

HALF_DTYPES = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}


class Model(nn.Module):
    """Embedding, LSTM and tied projection, with dropout between each."""

    def __init__(self, words: int, dim: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, dim)
        self.lstm = nn.LSTM(dim, dim, layers, dropout=dropout)
        self.dropout = nn.Dropout(dropout)
        self.projection = nn.Linear(dim, words)
        self.projection.weight = self.embedding.weight
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def forward(self, ids: Tensor, state: tuple[Tensor, ...] | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return the logits (T, B, V) and the new state."""
        hidden, state = self.lstm(self.dropout(self.embedding(ids)), state)
        return self.projection(self.dropout(hidden)), state


def read_columns(path: Path, batch_size: int) -> tuple[Tensor, int]:
    """Return the text's word ids as `batch_size` contiguous columns, and the number of distinct words."""
    vocabulary: dict[str, int] = {}
    words = path.read_text(encoding="utf-8").replace("\n", " <eos> ").split()
    ids = torch.tensor([vocabulary.setdefault(word, len(vocabulary)) for word in words])
    return ids[: len(ids) // batch_size * batch_size].view(batch_size, -1).t().contiguous(), len(vocabulary)


def main() -> None:
    """Train with fused AdamW and clipping, and time the steps after the warm-up."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    for name in ("layers", "dim", "batch_size", "bptt", "steps", "warm_up_steps", "seed"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--dropout", type=float, required=True)
    parser.add_argument("--device", required=True)
    parser.add_argument("--precision", required=True)
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    columns, words = read_columns(options.text, options.batch_size)
    columns = columns.to(options.device)
    model = Model(words, options.dim, options.layers, options.dropout).to(options.device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, fused=True)
    scaler = torch.amp.GradScaler(options.device, enabled=options.precision == "16-mixed")
    state = None
    for step in range(1, options.steps + 1):
        chunk = columns[(step - 1) * options.bptt :][: options.bptt + 1]
        with torch.autocast(options.device, HALF_DTYPES.get(options.precision), options.precision in HALF_DTYPES):
            logits, state = model(chunk[:-1], state)
            loss = nn.functional.cross_entropy(logits.flatten(0, 1), chunk[1:].flatten())
        state = tuple(part.detach() for part in state)
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        if step == options.warm_up_steps:
            loss.item()  # reading a value waits for a GPU
            start = time.perf_counter()
    last_loss = loss.item()
    tokens = (options.steps - options.warm_up_steps) * options.batch_size * options.bptt
    print(json.dumps({"tokens_per_second": tokens / (time.perf_counter() - start), "loss": last_loss}))


if __name__ == "__main__":
    main()
