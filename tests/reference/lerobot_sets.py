"""Has lerobot write a tiny data set, and records what lerobot reads back from it.

Run it twice: with lerobot 0.3.3 installed for v2.1, and with lerobot 0.7 for v3.0. Beside each set in
crates/robot/tests/fixtures go its frames' numbers, and each camera's frames stacked in one PNG.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from lerobot.datasets.lerobot_dataset import CODEBASE_VERSION, LeRobotDataset
from PIL import Image

FIXTURES = Path(__file__).resolve().parents[2] / "crates/robot/tests/fixtures"
FPS, HORIZON, JOINTS = 30, 4, 14
EPISODES = [(7, " Pick up the red_cube "), (5, "Stack the cups\nand wave"), (9, " Pick up the red_cube ")]
# The wrist comes first, so that the order of the slots is not the order of the features.
CAMERAS = {"observation.images.left_wrist": ("image", 14, 10), "observation.images.top": ("video", 64, 96)}


def picture(height: int, width: int, frame: int) -> np.ndarray:
    """No two frames are alike, even after lossy coding."""
    pixels = np.empty((height, width, 3), np.uint8)
    pixels[:] = [30 + 10 * frame, 220 - 9 * frame, 60 + 120 * (frame % 2)]
    left = frame * width // 28
    pixels[height // 4 : height // 2, left : left + width // 4] = [250, 240, 20]
    return pixels


def write(root: Path) -> None:
    features: dict[str, Any] = {
        key: {"dtype": kind, "shape": (height, width, 3), "names": ["height", "width", "channels"]}
        for key, (kind, height, width) in CAMERAS.items()
    }
    features |= {
        key: {"dtype": "float32", "shape": (JOINTS,), "names": None} for key in ["observation.state", "action"]
    }
    is_joined = CODEBASE_VERSION == "v3.0"
    # So small that two episodes share a file and the third has its own.
    sizes = {"data_files_size_in_mb": 0.006, "video_files_size_in_mb": 0.0035} if is_joined else {}
    dataset = LeRobotDataset.create("willfit/tiny", FPS, features, root=root, **sizes)
    random, index = np.random.default_rng(0), 0
    for length, task in EPISODES:
        state = random.uniform(0.2, 0.8, JOINTS)
        for _ in range(length):
            action = state + random.normal(0, 0.05, JOINTS)
            frame: dict[str, Any] = {key: picture(height, width, index) for key, (_, height, width) in CAMERAS.items()}
            frame |= {"observation.state": state.astype(np.float32), "action": action.astype(np.float32)}
            if is_joined:
                dataset.add_frame(frame | {"task": task})
            else:
                dataset.add_frame(frame, task)
            state, index = action, index + 1
        dataset.save_episode()
    if is_joined:
        dataset.finalize()
    shutil.rmtree(root / "images", ignore_errors=True)


def read_back(root: Path) -> None:
    chunk = {"action": [step / FPS for step in range(HORIZON)]}
    dataset = LeRobotDataset("willfit/tiny", root=root, delta_timestamps=chunk, video_backend="pyav")
    items = [dataset[index] for index in range(len(dataset))]
    frames = [
        {"task": item["task"], "state": item["observation.state"].tolist(), "actions": item["action"].tolist()}
        for item in items
    ]
    # Nine digits are all that a float32 has.
    short = json.loads(json.dumps(frames), parse_float=lambda text: float(f"{float(text):.9g}"))
    root.with_name(f"{root.name}.json").write_text(json.dumps(short, separators=(",", ":")) + "\n")
    for key in CAMERAS:
        stack = np.concatenate([(item[key] * 255).round().byte().permute(1, 2, 0).numpy() for item in items])
        Image.fromarray(stack).save(root.with_name(f"{root.name}-{key.split('.')[-1]}.png"), optimize=True)


if __name__ == "__main__":
    folder = FIXTURES / CODEBASE_VERSION
    shutil.rmtree(folder, ignore_errors=True)
    write(folder)
    read_back(folder)
