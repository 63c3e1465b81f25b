"""What the reference scripts share: a pre-tokenised row, and the loss over several."""

from typing import Any

import torch

IGNORED = -100

# `input_ids` and `labels`, of equal length and not shifted.
Row = dict[str, list[int]]


def mean_loss(model: Any, rows: list[Row]) -> torch.Tensor:
    """The mean over all trained tokens, with each row fed on its own."""
    logits = torch.cat([model(input_ids=torch.tensor([row["input_ids"]])).logits[0, :-1] for row in rows])
    labels = torch.tensor([label for row in rows for label in row["labels"][1:]])
    return torch.nn.functional.cross_entropy(logits, labels, ignore_index=IGNORED)
