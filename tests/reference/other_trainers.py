#!/usr/bin/env python3
"""Checks willfit against mistral-finetune's own data code, sentencepiece, mistral-common and tiktoken.

    other_trainers.py fixtures                 writes tests/fixtures/other_trainers
    other_trainers.py real WILLFIT [LLAMA]     compares `willfit data` on the released v3 and Tekken files, which
                                               mistral-common bundles, and on Llama 3's tokenizer.model if given

It needs torch, transformers, simple-parsing and mistral-common 1.4, and a checkout of mistral-finetune on PYTHONPATH.
"""

import base64
import io
import json
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import mistral_common
import regex
import sentencepiece
import tiktoken
import torch
import transformers
from finetune.data.args import DataArgs, InstructArgs
from finetune.data.data_loader import build_data_loader
from finetune.data.dataset import maybe_chunk_data
from finetune.data.tokenize import SampleType, encode
from mistral_common.tokens.tokenizers.mistral import MistralTokenizer
from safetensors.torch import save_file

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures/other_trainers"
SPLIT = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"  # noqa: E501
CONTROLS = "[INST] [/INST] [TOOL_CALLS] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS]"
CONTROLS += " [PREFIX] [MIDDLE] [SUFFIX]"
TEXTS = [
    "The tide is high, and the ship sails at noon.",
    "  Two spaces lead,   three follow.\n\n\tThen a tab. ",
    "Café ⚓ 海 at 12345 o'clock; it's the captain's.",
    "A spelt <s> or [INST] or <|eot_id|> is only text.",
    "The crew hauls the rope and the captain reads the chart. " * 6,
]

Json = dict[str, Any]


def turn(role: str, content: str, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(identity: str, arguments: Json) -> Json:
    function = {"name": "tide", "arguments": json.dumps(arguments)}
    return {"role": "assistant", "tool_calls": [{"id": identity, "type": "function", "function": function}]}


ASK, ANSWER = turn("user", "Is the tide high?"), turn("assistant", "Yes, the tide is high.")
AGAIN = [turn("user", " And at noon? [INST]"), turn("assistant", "Low, café ⚓.  ")]
LOOSE_END = '.  "'
PARAMETERS = {"type": "object", "properties": {"port": {"type": "string"}}, "required": []}
TOOLS = [{"function": {"parameters": PARAMETERS, "name": "tide", "description": "Height, in m²"}, "type": "function"}]
RESULTS = [turn("tool", '{"m":4.5}', tool_call_id="abcdefgh1"), turn("tool", "no port", tool_call_id="abcdefgh2")]
CHATS: list[Json] = [
    {"messages": [ASK, ANSWER]},
    {"messages": [turn("system", "You sail."), ASK, ANSWER, *AGAIN]},
    {"messages": [ASK, {**ANSWER, "weight": 0}, *AGAIN]},
    {"messages": [ASK, ANSWER, *AGAIN], "only_last": True},
    {"interactions": [{"role": m["role"], "text": m["content"]} for m in [ASK, ANSWER]], "system_prompt": "Be brief."},
    {"messages": [turn("user", TEXTS[4]), ANSWER]},
    {"messages": [ASK, call("abcdefgh1", {"port": "Brést"})], "tools": TOOLS},
    {
        "messages": [ASK, call("abcdefgh1", {}), RESULTS[0], ANSWER, ASK, call("abcdefgh2", {}), RESULTS[1], ANSWER],
        "tools": TOOLS,
    },
]


def write_lines(path: Path, rows: list[Json]) -> None:
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))


def labelled(ids: list[int], trained: list[bool]) -> Json:
    return {"input_ids": ids, "labels": [-100] + [i if t else -100 for i, t in zip(ids[1:], trained[1:], strict=True)]}


def mistral_rows(file: Path, texts: list[str]) -> list[Json]:
    """The texts, then each chat followed by the shorter ones that mistral-finetune makes of it."""
    tokenizer = MistralTokenizer.from_file(str(file)).instruct_tokenizer
    samples = [encode({"text": text}, tokenizer, SampleType.PRETRAIN) for text in texts]
    for chat in CHATS:
        # Later versions of mistral-common trim the spaces that end an answer, and willfit follows those.
        parts = json.loads(json.dumps([chat, *maybe_chunk_data(chat)]).replace(LOOSE_END, '."'))
        samples += [encode(part, tokenizer, SampleType.INSTRUCT) for part in parts]
    return [labelled(sample.tokens, sample.masks) for sample in samples]


def llama_rows(file: Path, texts: list[str]) -> list[Json]:
    """The texts, then the first chat in Llama 3's published format."""
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(str.split, file.read_text().splitlines())}
    plain = tiktoken.Encoding("llama", pat_str=SPLIT, mergeable_ranks=ranks, special_tokens={}).encode_ordinary
    bos, eos, opens, closes, ends = (len(ranks) + offset for offset in (0, 1, 6, 7, 9))
    rows = [labelled(ids := [bos, *plain(text), eos], [True] * len(ids)) for text in texts]
    prompt = [bos, opens, *plain("user"), closes, *plain("\n\n" + ASK["content"]), ends]
    prompt += [opens, *plain("assistant"), closes, *plain("\n\n")]
    answer = [*plain(ANSWER["content"]), ends]
    return [*rows, labelled(prompt + answer, [False] * len(prompt) + [True] * len(answer))]


def byte_pairs(count: int) -> list[str]:
    """A byte-level BPE's tokens, in base64."""
    tokens = [bytes([byte]) for byte in range(256)]
    words = [[bytes([byte]) for byte in word.encode()] for word in regex.findall(SPLIT, "\n\n".join(TEXTS * 2))]
    while len(tokens) < count:
        pair = Counter(pair for word in words for pair in pairwise(word)).most_common(1)[0][0]
        tokens.append(b"".join(pair))
        for word in words:
            while pair in (pairs := list(pairwise(word))):
                word[(at := pairs.index(pair)) : at + 2] = tokens[-1:]
    return [base64.b64encode(token).decode() for token in tokens]


def write_tokenizers() -> None:
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXTS[0], TEXTS[1], TEXTS[4], ASK["content"], ANSWER["content"]]),
        model_writer=model,
        model_type="bpe",
        vocab_size=360,
        byte_fallback=True,
        control_symbols=CONTROLS.split(),
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    (FIXTURES / "mistral/tokenizer.model.v3").write_bytes(model.getvalue())
    tokens = byte_pairs(320)
    (FIXTURES / "llama/original/tokenizer.model").write_text("".join(f"{t} {rank}\n" for rank, t in enumerate(tokens)))
    config = {"pattern": SPLIT, "num_vocab_tokens": 320, "default_vocab_size": 340, "default_num_special_tokens": 20}
    vocabulary = [{"rank": rank, "token_bytes": token, "token_str": None} for rank, token in enumerate(tokens)]
    (FIXTURES / "tekken.json").write_text(json.dumps({"config": config | {"version": "v3"}, "vocab": vocabulary}))


def tiny(kind: str, folder: str, shard_size: str, **config: Any) -> Any:
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 2, "num_key_value_heads": 1}
    sizes |= {"num_hidden_layers": 2, "head_dim": 16}
    made = transformers.AutoConfig.for_model(kind, **sizes, rms_norm_eps=1e-5, initializer_range=0.2, **config)
    transformers.AutoModelForCausalLM.from_config(made).bfloat16().save_pretrained(
        FIXTURES / folder, max_shard_size=shard_size
    )
    (FIXTURES / folder / "generation_config.json").unlink()
    return transformers.AutoModelForCausalLM.from_pretrained(FIXTURES / folder, dtype=torch.float32)


def write_mistral_layout(twin: Any) -> None:
    """Mistral's names, with the rows of q and k in the order in which its RoPE pairs neighbours."""
    names = {"model.": "", "embed_tokens": "tok_embeddings", "lm_head": "output", "self_attn": "attention"}
    names |= {f"{part}_proj": f"w{part}" for part in "qkvo"} | {"mlp": "feed_forward"}
    names = {"gate_proj": "w1", "down_proj": "w2", "up_proj": "w3"} | names
    names |= {"input_layernorm": "attention_norm", "post_attention_layernorm": "ffn_norm"}
    tensors = {}
    for name, tensor in twin.state_dict().items():
        if "q_proj" in name or "k_proj" in name:
            tensor = tensor.view(-1, 2, 8, 32).transpose(1, 2).reshape(-1, 32)
        for old, new in names.items():
            name = name.replace(old, new)
        tensors[name] = tensor.bfloat16()
    save_file(tensors, FIXTURES / "mistral/consolidated.safetensors")
    params = {"dim": 32, "n_layers": 2, "head_dim": 16, "hidden_dim": 48, "n_heads": 2, "n_kv_heads": 1}
    (FIXTURES / "mistral/params.json").write_text(
        json.dumps(params | {"norm_eps": 1e-5, "vocab_size": 360, "rope_theta": 1e6})
    )


def mistral_steps(model: Any, steps: int = 12) -> list[Json]:
    """A full fine-tune on mistral-finetune's own batches, with its optimizer and schedule."""
    tokenizer = MistralTokenizer.from_file(str(FIXTURES / "mistral/tokenizer.model.v3")).instruct_tokenizer
    instruct = InstructArgs(shuffle=False, dynamic_chunk_fn_call=False)
    trimmed = Path(tempfile.mkdtemp()) / "chats.jsonl"
    trimmed.write_text((FIXTURES / "chats.jsonl").read_text().replace(LOOSE_END, '."'))
    data = DataArgs(instruct_data=str(trimmed), instruct=instruct)
    batches = build_data_loader(tokenizer, data, batch_size=2, seq_len=48, seed=0, rank=0, world_size=1, is_eval=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01, betas=(0.9, 0.95), weight_decay=0.1)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=steps, pct_start=0.3)
    records = []
    for batch in islice(batches, steps):
        logits = torch.cat([model(piece[None]).logits[0] for piece in torch.tensor(batch.x).split(batch.sizes)])
        losses = torch.nn.functional.cross_entropy(logits, torch.tensor(batch.y), reduction="none")
        loss = (losses if batch.y_mask is None else losses[torch.tensor(batch.y_mask)]).mean()
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        records.append({"loss": loss.item(), "lr": schedule.get_last_lr()[0], "tokens": len(batch.x)})
        optimizer.step()
        schedule.step()
    return records


def write_fixtures() -> None:
    torch.manual_seed(0)
    for folder in ["mistral", "llama/original"]:
        (FIXTURES / folder).mkdir(parents=True, exist_ok=True)
    write_tokenizers()
    write_lines(FIXTURES / "texts.jsonl", [{"text": text} for text in TEXTS])
    write_lines(FIXTURES / "chats.jsonl", CHATS)
    rope = {"rope_type": "default", "rope_theta": 1e6}
    twin = tiny(
        "mistral",
        "twin",
        "1GB",
        vocab_size=360,
        sliding_window=None,
        max_position_embeddings=32768,
        rope_parameters=rope,
    )
    write_mistral_layout(twin)
    tiny("llama", "llama", "40KB", vocab_size=576, tie_word_embeddings=True, max_position_embeddings=131072)
    expected = {
        "mistral/tokenizer.model.v3": mistral_rows(FIXTURES / "mistral/tokenizer.model.v3", TEXTS),
        "tekken.json": mistral_rows(FIXTURES / "tekken.json", TEXTS),
        "llama/original/tokenizer.model": llama_rows(FIXTURES / "llama/original/tokenizer.model", TEXTS),
        "steps": mistral_steps(twin),
    }
    (FIXTURES / "expected.json").write_text(json.dumps(expected, separators=(",", ":")))


def check_real(willfit: str, llama: list[str]) -> None:
    sources = sorted([*ROOT.glob("docs/*.md"), *ROOT.glob("crates/data/src/*.rs"), *ROOT.glob("examples/*.jsonl")])
    texts = TEXTS + [source.read_text()[:20_000] for source in sources]
    bundled = Path(mistral_common.__file__).parent / "data"
    files = [bundled / "mistral_instruct_tokenizer_240323.model.v3", bundled / "tekken_240718.json"]
    cases = [(file, mistral_rows(file, texts), CHATS) for file in files]
    cases += [(Path(file), llama_rows(Path(file), texts), CHATS[:1]) for file in llama]
    for file, expected, chats in cases:
        with tempfile.TemporaryDirectory() as folder:
            write_lines(data := Path(folder) / "rows.jsonl", [{"text": text} for text in texts] + chats)
            flags = ["--model", "qwen3-0.6b", "--max-length", "32768", "--split-answers", "--json"]
            output = subprocess.check_output([willfit, "data", "--tokenizer", file, "--data", data, *flags])
        pairs = zip(json.loads(output)["rows"], expected, strict=True)
        wrong = [index for index, (row, wanted) in enumerate(pairs) if row != wanted]
        tokens = sum(len(row["input_ids"]) for row in expected)
        print(f"{file.name}: {len(expected)} rows, {tokens} tokens; rows that differ: {wrong}")
        assert not wrong


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["fixtures"]:
            write_fixtures()
        case ["real", willfit, *llama]:
            check_real(willfit, llama)
        case _:
            sys.exit(__doc__)
