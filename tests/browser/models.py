"""Models for the stand-in hub, made from the fixtures, and readers of what the page downloads."""

import json
import math
import struct
from pathlib import Path
from typing import Any

from harness import FIXTURE

CHUNK_BYTES = 8 << 20


def header_of(safetensors: bytes) -> tuple[dict[str, Any], bytes]:
    end = 8 + int.from_bytes(safetensors[:8], "little")
    return json.loads(safetensors[8:end]), safetensors[end:]


def grown(folder: Path, least_table_bytes: float) -> Path:
    """The fixture's model in one file, with its tables repeated, and with a tokenizer of bytes."""
    config = json.loads((FIXTURE / "model/config.json").read_text())
    header: dict[str, Any] = {}
    tensors: dict[str, bytes] = {}
    for shard in (FIXTURE / "model").glob("*.safetensors"):
        infos, data = header_of(shard.read_bytes())
        infos.pop("__metadata__", None)
        header |= infos
        tensors |= {name: data[slice(*info["data_offsets"])] for name, info in infos.items()}
    tables = [name for name in header if "embed_tokens" in name or "lm_head" in name]
    copies = math.ceil(least_table_bytes / sum(len(tensors[name]) for name in tables))
    for name in tables:
        tensors[name] *= copies
        header[name]["shape"][0] *= copies
    end = 0
    for name, info in header.items():
        info["data_offsets"] = [end, end := end + len(tensors[name])]
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + b"".join(tensors.values()))
    (folder / "config.json").write_text(json.dumps({**config, "vocab_size": config["vocab_size"] * copies}))
    write_tokenizer(folder)
    return folder


def write_tokenizer(folder: Path) -> None:
    """Byte-level BPE with one merge, which is the least that GGUF takes."""
    shown = [*range(33, 127), *range(161, 173), *range(174, 256)]
    tokens = [*map(chr, [*shown, *range(256, 512 - len(shown))]), "th", "<end>"]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    of_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    tokenizer = {
        "added_tokens": [{"id": len(tokens) - 1, "content": "<end>", "special": True, **flags}],
        "pre_tokenizer": of_bytes,
        "decoder": of_bytes,
        "model": {"type": "BPE", "vocab": {token: id for id, token in enumerate(tokens)}, "merges": ["t h"]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))


def tensor_of(safetensors: bytes, name: str) -> list[list[float]]:
    """By rows."""
    header, data = header_of(safetensors)
    raw, cols = data[slice(*header[name]["data_offsets"])], header[name]["shape"][1]
    if header[name]["dtype"] == "BF16":
        raw = b"".join(b"\0\0" + raw[at : at + 2] for at in range(0, len(raw), 2))
    values = [value for (value,) in struct.iter_unpack("<f", raw)]
    return [values[at : at + cols] for at in range(0, len(values), cols)]


def f16_of_gguf(gguf: bytes, name: str, last_name: str) -> list[float]:
    """A matrix of a file whose list of tensors ends with the matrix `last_name`."""

    def entry(name: str) -> tuple[tuple[int, ...], int]:
        start = gguf.index(struct.pack("<Q", len(name)) + name.encode()) + 8 + len(name)
        return struct.unpack_from("<IQQIQ", gguf, start), start + 32

    (sides, cols, rows, kind, offset), data = entry(name)[0], math.ceil(entry(last_name)[1] / 32) * 32
    assert (gguf[:4], sides, kind) == (b"GGUF", 2, 1)
    return list(struct.unpack_from(f"<{rows * cols}e", gguf, data + offset))
