"""Records the rows that openpi's own transforms make of the v3.0 fixture, and what Pillow makes of odd sizes.

    python tests/reference/robot_rows.py OPENPI_CHECKOUT

It needs lerobot 0.7, scipy, pydantic, sentencepiece and tokenizers. The transforms are plain numpy, so stand-ins
take the place of JAX. The two tokenizers are tiny ones, trained here; FAST's is driven by scipy's DCT.
Use Pillow 11.2.1, as openpi does: version 13 resizes narrow pictures in another order, which rounds differently.
"""

import io
import json
import sys
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import sentencepiece
import torch
from lerobot.policies.pi0_fast.processor_pi0_fast import Pi0FastPrepareStateAndLanguageTokenizerProcessorStep
from lerobot.processor import TransitionKey
from PIL import Image
from scipy.fft import dct, idct
from tokenizers import ByteLevelBPETokenizer

FIXTURES = Path(__file__).resolve().parents[2] / "crates/robot/tests/fixtures"
BOS, VOCABULARY, SCALE, MIN_TOKEN = 2, 1024, 10, -354
SIZES = [(37, 23, 16), (9, 30, 16), (5, 7, 16), (16, 16, 16), (49, 48, 14)]


def text_tokenizer(tasks: list[str]) -> Any:
    """With Gemma's special ids, single digits and byte fallback."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([f"Task: {task}, State: -1 0123456789; Action: | {task.lower()}" for task in tasks]),
        model_writer=model, model_type="bpe", vocab_size=340, byte_fallback=True, split_digits=True, minloglevel=2,
        normalization_rule_name="identity", add_dummy_prefix=False, remove_extra_whitespaces=False,
        pad_id=0, eos_id=1, bos_id=2, unk_id=3, bos_piece="<bos>", eos_piece="<eos>", user_defined_symbols=["\n"],
    )  # fmt: skip
    (FIXTURES / "tokenizer.model").write_bytes(model.getvalue())
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    return SimpleNamespace(encode=processor.encode, vocab_size=lambda: VOCABULARY)


def coefficients(chunk: np.ndarray) -> np.ndarray:
    return np.around(dct(chunk, axis=0, norm="ortho") * SCALE)


def letters(chunk: np.ndarray) -> str:
    return "".join(chr(max(int(value) - MIN_TOKEN, 0)) for value in coefficients(chunk).flat)


def action_tokenizer(chunks: list[np.ndarray]) -> Any:
    pairs = ByteLevelBPETokenizer()
    pairs.train_from_iterator(map(letters, chunks), vocab_size=340, show_progress=False)
    folder = FIXTURES / "fast"
    folder.mkdir(exist_ok=True)
    pairs.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "processor_config.json").write_text(json.dumps({"scale": SCALE, "min_token": MIN_TOKEN}) + "\n")
    return lambda batch: [pairs.encode(letters(chunk)).ids for chunk in batch]


def lerobot_prompt(task: str, state: np.ndarray) -> str:
    given = {TransitionKey.OBSERVATION: {"observation.state": torch.tensor(state)[None]}}
    worded = Pi0FastPrepareStateAndLanguageTokenizerProcessorStep()(
        given | {TransitionKey.COMPLEMENTARY_DATA: {"task": [task]}}
    )
    return str(worded[TransitionKey.COMPLEMENTARY_DATA]["task"][0])


def import_openpi(checkout: Path) -> SimpleNamespace:
    sys.path += [str(checkout / "src"), str(checkout / "packages/openpi-client/src")]
    absent = "jax flax flax.traverse_util orbax orbax.checkpoint transformers"
    unused = "shared.download shared.array_typing models.utils models.utils.fsq_tokenizer"
    for name in [*absent.split(), *(f"openpi.{name}" for name in unused.split())]:
        sys.modules[name] = MagicMock()
    sys.modules["numpydantic"] = MagicMock(NDArray=Any)
    import_module("openpi.shared")
    from openpi import transforms
    from openpi.models import tokenizer
    from openpi.policies import aloha_policy
    from openpi.shared import normalize
    from openpi_client import image_tools

    return SimpleNamespace(
        transforms=transforms, text=tokenizer, aloha=aloha_policy, stats=normalize, images=image_tools
    )


def record_rows(openpi: SimpleNamespace) -> None:
    """As an Aloha with joint deltas, through the quantiles for pi0.5 and FAST and through the deviation for pi0."""
    frames = json.loads((FIXTURES / "v3.0.json").read_text())
    rows = []
    for frame in frames:
        state, actions = (np.float32(frame[key]).astype(np.float64) for key in ["state", "actions"])
        row = openpi.aloha.AlohaInputs()(
            {"images": {"cam_high": np.zeros((3, 1, 1))}, "state": state, "actions": actions}
        )
        rows.append(openpi.transforms.DeltaActions(openpi.transforms.make_bool_mask(6, -1, 6, -1))(row))
    statistics = {}
    for key in ["state", "actions"]:
        running = openpi.stats.RunningStats()
        running.update(np.stack([row[key] for row in rows]))
        statistics[key] = running.get_statistics()
    normalise = openpi.transforms.Normalize(None)
    by_deviation = [{key: normalise._normalize(row[key], stats) for key, stats in statistics.items()} for row in rows]
    by_quantile = [
        {key: normalise._normalize_quantile(row[key], stats) for key, stats in statistics.items()} for row in rows
    ]

    plain, fast = object.__new__(openpi.text.PaligemmaTokenizer), object.__new__(openpi.text.FASTTokenizer)
    plain._tokenizer = fast._paligemma_tokenizer = text_tokenizer([frame["task"] for frame in frames])
    plain._max_len, fast._max_len, fast._fast_skip_tokens = 512, 512, 128
    fast._fast_tokenizer = action_tokenizer([row["actions"] for row in by_quantile])
    expected = []
    for index in [0, 6, 8, 19]:
        task, row = frames[index]["task"], by_quantile[index]
        texts = {"pi0": plain.tokenize(task), "pi05": plain.tokenize(task, row["state"])}
        texts["fast"] = fast.tokenize(task, row["state"], row["actions"])
        expected.append({
            "frame": index,
            **{name: ids[mask].tolist() for name, (ids, mask, *_) in texts.items()},
            # lerobot's sample_actions_fast adds the second BOS.
            "lerobot_prompt": [*plain._tokenizer.encode(lerobot_prompt(task, row["state"]), add_bos=True), BOS],
            "postfix_tokens": int(texts["fast"][3].sum()),
            "decoded": idct(coefficients(row["actions"]) / SCALE, axis=0, norm="ortho").round(6).ravel().tolist(),
            "deviation": {key: values.round(6).ravel().tolist() for key, values in by_deviation[index].items()},
            "quantiles": {key: values.round(6).ravel().tolist() for key, values in row.items()},
        })  # fmt: skip
    lists = {key: {name: values.tolist() for name, values in vars(stats).items()} for key, stats in statistics.items()}
    (FIXTURES / "norm_stats.json").write_text(json.dumps({"norm_stats": lists}) + "\n")
    (FIXTURES / "rows.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


def record_sizes(openpi: SimpleNamespace) -> None:
    """The inputs are a formula that the test repeats, so only the results are kept."""
    for width, height, side in SIZES:
        pixels = (np.arange(height * width * 3) ** 2 % 251).astype(np.uint8).reshape(height, width, 3)
        fitted = openpi.images.resize_with_pad(pixels, side, side)
        Image.fromarray(fitted).save(FIXTURES / f"resized-{width}x{height}.png")


if __name__ == "__main__":
    modules = import_openpi(Path(sys.argv[1]))
    record_rows(modules)
    record_sizes(modules)
