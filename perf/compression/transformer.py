"""A small transformer that learns to predict the bytes of Riser's own source."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[2]
WORDS, WIDTH, LAYERS, LENGTH, BATCH = 256, 128, 2, 64, 16
TEXT = torch.tensor(list(b"".join(path.read_bytes() for path in sorted(ROOT.glob("src/*/*.cpp")))))


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.embedding = nn.Embedding(WORDS, WIDTH)
        self.positions = nn.Parameter(torch.randn(LENGTH, WIDTH))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(LAYERS)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS))

    def forward(self, seed: int) -> Any:
        """The loss on the batch that the seed picks."""
        generator = torch.Generator().manual_seed(seed)
        starts = torch.randint(len(TEXT) - LENGTH, (BATCH, 1), generator=generator)
        words = TEXT[starts + torch.arange(LENGTH + 1)]
        state = self.embedding(words[:, :-1]) + self.positions
        mask = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        for layer in self.layers:
            state = layer(state, mask, is_causal=True)
        return nn.functional.cross_entropy(self.head(state).flatten(0, 1), words[:, 1:].flatten())


def train(model: Any, seeds: range) -> list[float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    losses = []
    for seed in seeds:
        optimizer.zero_grad()
        loss = model(seed)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses
