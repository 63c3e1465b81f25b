"""willfit's dropout masks, so that PEFT can be made to drop the same elements."""

from typing import Any

import torch

GOLDEN, WORD, HALF = 0x9E3779B97F4A7C15, 2**64 - 1, 2**32 - 1


def mix(state: int) -> int:
    z = (state + GOLDEN) & WORD
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & WORD
    z = (z ^ z >> 27) * 0x94D049BB133111EB & WORD
    return z ^ z >> 31


def bits(state: int, index: int) -> int:
    return mix((state + index * GOLDEN) & WORD)


def scramble(value: Any) -> Any:
    value = value & HALF
    value = (value ^ value >> 16) * 0x85EBCA6B & HALF
    value = (value ^ value >> 13) * 0xC2B2AE35 & HALF
    return value ^ value >> 16


class Dropout(torch.nn.Module):  # type: ignore[misc]
    """Counts its calls to know the step and the row, so each row must be fed alone, in order, with seed 0."""

    def __init__(self, share: float, stream: int, batch: int) -> None:
        super().__init__()
        self.share, self.stream, self.batch, self.calls = share, stream, batch, 0

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not self.training:
            return x
        step, place = divmod(self.calls, self.batch)
        self.calls += 1
        state = mix(0)
        for index in [*b"dropout", step + 1, place]:
            state = mix(bits(state, index))
        keys = torch.tensor([divmod(bits(state, position), 2**32) for position in range(x.shape[1])])
        high, low = keys[:, :1], keys[:, 1:]
        hashes = scramble(scramble(torch.arange(x.shape[2]) + low) ^ scramble(high + self.stream))
        return x * (hashes >= int(self.share * 2**32)) / (1 - self.share)


def install(model: Any, share: float, batch: int, *, dora: bool) -> None:
    """For a Llama with every projection adapted. A stream is the layer and the place of A among the parameters."""
    for number, layer in enumerate(model.get_base_model().model.layers):
        place = 2  # after the embedding and the RoPE frequencies
        for block in (layer.self_attn, layer.mlp):
            place += 1  # the norm
            for projection in (module for module in block.children() if hasattr(module, "lora_dropout")):
                projection.lora_dropout["default"] = Dropout(share, (number << 16) + place + 1, batch)
                place += 5 if dora else 3
