"""Records what PyTorch's bilinear interpolation makes of odd sizes, called as LeRobot's pi0 policies call it."""

from pathlib import Path

import torch
from PIL import Image

FIXTURES = Path(__file__).resolve().parents[2] / "crates/robot/tests/fixtures"
SIZES = [(37, 23, 16), (9, 30, 16), (5, 7, 16), (16, 16, 16), (49, 48, 14)]


def record(width: int, height: int, side: int) -> None:
    pixels = (torch.arange(width * height * 3) ** 2 % 251).reshape(1, height, width, 3).permute(0, 3, 1, 2) / 255
    ratio = max(width, height) / side
    new_width, new_height = int(width / ratio), int(height / ratio)
    resized = torch.nn.functional.interpolate(pixels, (new_height, new_width), mode="bilinear", align_corners=False)
    rgb = (resized[0].permute(1, 2, 0) * 255).round().flatten().int().tolist()
    square = Image.new("RGB", (side, side))
    corner = ((side - new_width) // 2, (side - new_height) // 2)
    square.paste(Image.frombytes("RGB", (new_width, new_height), bytes(rgb)), corner)
    square.save(FIXTURES / f"bilinear-{width}x{height}.png")


if __name__ == "__main__":
    for size in SIZES:
        record(*size)
