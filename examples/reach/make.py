"""Writes the reaching task's two LeRobot v3.0 sets and its policy's tokenizer, beside this file.

It needs numpy, pandas, pyarrow, pillow and tokenizers.
"""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

HERE = Path(__file__).resolve().parent
TASK = "reach the red dot"
CAMERA = "observation.images.top"
SIDE, FPS, FRAMES = 24, 10, 5
# The share of the way to the target that the hand covers in one frame.
GAIN = 0.15
TABLE, TARGET, HAND = (40, 40, 40), (240, 50, 40), (60, 140, 250)


def picture(target: np.ndarray, hand: np.ndarray) -> bytes:
    """Positions run from -1 to 1. The dots' edges are soft, so a picture tells of less than a pixel."""
    centres = (np.arange(SIDE) + 0.5) * 2 / SIDE - 1
    pixels = np.full((SIDE, SIDE, 3), TABLE, np.float64)
    for (x, y), radius, colour in [(hand, 0.13, HAND), (target, 0.24, TARGET)]:
        distance = np.hypot(centres[None] - x, centres[:, None] - y)
        cover = np.round(np.clip((radius - distance) * SIDE / 2 + 0.5, 0, 1) * 4)[..., None] / 4
        pixels += cover * (colour - pixels)
    png = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(png, "png", optimize=True)
    return png.getvalue()


def record(episodes: int, seed: int) -> list[dict[str, Any]]:
    """The state is the hand's position and the action is its next move. Only the picture shows the target."""
    random = np.random.default_rng(seed)
    frames: list[dict[str, Any]] = []
    for episode in range(episodes):
        target, hand = random.uniform(-0.75, 0.75, 2), random.uniform(-0.75, 0.75, 2)
        for frame in range(FRAMES):
            move = GAIN * (target - hand)
            frames.append({
                CAMERA: {"bytes": picture(target, hand), "path": None}, "observation.state": hand, "action": move,
                "timestamp": frame / FPS, "frame_index": frame, "episode_index": episode, "index": len(frames),
                "task_index": 0,
            })  # fmt: skip
            hand = hand + move
    return frames


def write_set(root: Path, episodes: int, seed: int) -> None:
    pair = pa.list_(pa.float32(), 2)
    counters = ["frame_index", "episode_index", "index", "task_index"]
    schema = pa.schema(
        {CAMERA: pa.struct({"bytes": pa.binary(), "path": pa.string()}), "observation.state": pair, "action": pair}
        | {"timestamp": pa.float32()}
        | {name: pa.int64() for name in counters}
    )
    listed = [
        {"episode_index": episode, "tasks": [TASK], "length": FRAMES}
        | {f"{table}/{part}_index": 0 for table in ["data", "meta/episodes"] for part in ["chunk", "file"]}
        | {"dataset_from_index": episode * FRAMES, "dataset_to_index": (episode + 1) * FRAMES}
        for episode in range(episodes)
    ]
    tables = {
        "data": pa.Table.from_pylist(record(episodes, seed), schema),
        "meta/episodes": pa.Table.from_pylist(listed),
    }
    for name, table in tables.items():
        (root / name / "chunk-000").mkdir(parents=True, exist_ok=True)
        pq.write_table(
            table, root / name / "chunk-000/file-000.parquet", row_group_size=50 * FRAMES, compression="zstd"
        )
    pd.DataFrame({"task_index": [0]}, index=pd.Index([TASK], name="task")).to_parquet(root / "meta/tasks.parquet")
    features = {
        CAMERA: {"dtype": "image", "shape": [SIDE, SIDE, 3], "names": ["height", "width", "channels"]},
        **{name: {"dtype": "float32", "shape": [2], "names": ["x", "y"]} for name in ["observation.state", "action"]},
        "timestamp": {"dtype": "float32", "shape": [1], "names": None},
        **{name: {"dtype": "int64", "shape": [1], "names": None} for name in counters},
    }
    info = {
        "codebase_version": "v3.0", "robot_type": None, "fps": FPS, "splits": {"train": f"0:{episodes}"},
        "total_episodes": episodes, "total_frames": episodes * FRAMES, "total_tasks": 1, "chunks_size": 1000,
        "data_path": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet", "video_path": None,
        "features": features,
    }  # fmt: skip
    (root / "meta/info.json").write_text(json.dumps(info) + "\n")


def write_tokenizer() -> None:
    """A word a token, after Gemma's four special ones."""
    words = ["<pad>", "<eos>", "<bos>", "<unk>", "\n", *TASK.replace(" ", "| ").split("|")]
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_next")
    tokenizer.decoder = decoders.Fuse()
    tokenizer.save(str(HERE / "policy/tokenizer.json"))


if __name__ == "__main__":
    write_set(HERE / "data", episodes=300, seed=0)
    write_set(HERE / "held-out", episodes=30, seed=1)
    write_tokenizer()
