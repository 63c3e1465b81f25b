"""A decoder with several kinds of layer, in which some attend to an earlier layer's keys and values, as Gemma 4's do.

Its twin is in tests/e2e/shared_keys.rs.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import Embedding, Linear, ModuleDict, ModuleList, RMSNorm
from torch.nn.functional import scaled_dot_product_attention, silu

WIDTH, HEADS, KV_HEADS, HEAD_DIM = 40, 4, 2, 12
# Each layer's kind and window. The "source" layer makes the keys and values of every "reader".
LAYERS = [("fused", 9), ("source", None), ("reader", None), ("fused", None), ("reader", 13), ("reader", None)]
MLP_WIDTHS = {"fused": 36, "source": 44, "reader": 52}


def layer_of(kind: str) -> Any:
    queries, keys, hidden = HEADS * HEAD_DIM, KV_HEADS * HEAD_DIM, MLP_WIDTHS[kind]
    projections = {
        "fused": {"qkv": queries + 2 * keys},
        "source": {"q": queries, "k": keys, "v": keys},
        "reader": {"q": queries},
    }[kind]
    sizes = {name: (WIDTH, outputs) for name, outputs in projections.items()}
    sizes |= {"o": (queries, WIDTH), "gate_up": (WIDTH, 2 * hidden), "down": (hidden, WIDTH)}
    norms = {name: RMSNorm(WIDTH, eps=1e-6) for name in ("attention_norm", "mlp_norm")}
    return ModuleDict({name: Linear(*size, bias=False) for name, size in sizes.items()} | norms)


def by_head(x: torch.Tensor) -> torch.Tensor:
    return x.unflatten(1, (-1, HEAD_DIM)).transpose(0, 1)


def rope(x: torch.Tensor) -> torch.Tensor:
    angles = torch.arange(x.shape[1])[:, None] * 100.0 ** (-torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * angles.cos() - second * angles.sin(), second * angles.cos() + first * angles.sin()], -1)


class Model(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.embedding = Embedding(vocabulary, WIDTH)
        self.layers = ModuleList(layer_of(kind) for kind, _ in LAYERS)
        self.norm = RMSNorm(WIDTH, eps=1e-6)
        self.head = Linear(WIDTH, vocabulary, bias=False)

    def forward(self, input_ids: torch.Tensor) -> SimpleNamespace:
        x = self.embedding(input_ids[0])
        behind = torch.arange(len(x))[:, None] - torch.arange(len(x))
        shared: list[torch.Tensor] = []
        for (kind, window), layer in zip(LAYERS, self.layers, strict=True):
            normed = layer["attention_norm"](x)
            if kind == "fused":
                q, k, v = by_head(layer["qkv"](normed)).split([HEADS, KV_HEADS, KV_HEADS])
                k = rope(k)
            else:
                if kind == "source":
                    shared = [rope(by_head(layer["k"](normed))), by_head(layer["v"](normed))]
                q, (k, v) = by_head(layer["q"](normed)), shared
            mask = (behind >= 0) & (behind < (window or len(x)))
            attended = scaled_dot_product_attention(rope(q), k, v, mask, enable_gqa=True)
            x = x + layer["o"](attended.transpose(0, 1).flatten(1))
            gate, up = layer["gate_up"](layer["mlp_norm"](x)).chunk(2, dim=1)
            x = x + layer["down"](silu(gate) * up)
        return SimpleNamespace(logits=self.head(self.norm(x))[None])


@torch.no_grad()
def random_model(vocabulary: int) -> Model:
    """Its weights are exact in bf16, which halves their file."""
    model = Model(vocabulary)
    for weight in model.parameters():
        noise = torch.randn(weight.shape)
        weight.copy_((weight + noise / 4 if weight.ndim == 1 else noise * (1.75 / weight.shape[1]) ** 0.5).bfloat16())
    return model
