"""Writes the tiny tokenizers in fixtures/, and the ids and masks that transformers gives with them.

Run with transformers and jinja2 installed: python crates/data/tests/make_fixtures.py
The templates carry generation tags so that transformers can make masks. The tests also run them without.
"""

import json
from pathlib import Path
from typing import Any

import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

FIXTURES = Path(__file__).parent / "fixtures"
SPECIAL = ["<s>", "</s>", "<|im_start|>", "<|im_end|>", "<|start_header_id|>", "<|end_header_id|>"]
SPECIAL += ["<|eot_id|>", "[INST]", "[/INST]", "<start_of_turn>", "<end_of_turn>"]
STYLES = {"chatml": "bytes", "llama3": "bytes", "qwen3": "bytes", "mistral": "pieces", "gemma": "pieces"}
TEXT = "The tide is high.\n\nThe user and the assistant sail at noon. Is the tide high? Yes, the tide is high.\n\n"

Conversation = list[dict[str, str]]


def turns(*contents: str, system: str | None = None) -> Conversation:
    first = [{"role": "system", "content": system}] if system else []
    return first + [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]


CONVERSATIONS = [
    turns("Is the tide high?", "Yes, the tide is high."),
    turns("Say yes", "yes", "yes", "assistant"),  # answers that also occur earlier
    turns("Café ⚓?", "\n Oui, café ⚓ \n"),  # bytes differ from characters; trimming; a straddling token
    turns("When?", "At noon.", "Where?", "Here.", system="You sail."),
    turns("When?", "At noon.", "Thanks."),
    turns("When?", "<think>\nTide.\n</think>\n\nNoon.", "Sure?", "<think>\nHigh.\n</think>\n\nYes."),
    turns("Say nothing.", ""),
]


def train(kind: str) -> Tokenizer:
    """Byte-level BPE as in Llama 3 and Qwen, or SentencePiece-like with byte fallback as in Mistral and Gemma."""
    tokenizer = Tokenizer(models.BPE())
    if kind == "bytes":
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        trainer = trainers.BpeTrainer(special_tokens=SPECIAL, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
        tokenizer.train_from_iterator([TEXT], trainer)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
        tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
        tokenizer.train_from_iterator([TEXT], trainers.BpeTrainer(special_tokens=SPECIAL))
        spec = json.loads(tokenizer.to_str())
        vocab = spec["model"]["vocab"]
        vocab.update({f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)})
        spec["model"]["byte_fallback"] = True
        tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_tokens(["<think>", "</think>"])
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    # Some published tokenizers have these left on.
    tokenizer.enable_truncation(8)
    tokenizer.enable_padding(length=300, pad_id=1, pad_token="</s>")
    return tokenizer


def load(kind: str) -> Any:
    path = str(FIXTURES / f"{kind}.json")
    return transformers.PreTrainedTokenizerFast(tokenizer_file=path, bos_token="<s>", eos_token="</s>")


def chat_case(style: str, messages: Conversation) -> dict[str, Any]:
    tokenizer = load(STYLES[style])
    tokenizer.chat_template = (FIXTURES / f"{style}.jinja").read_text()
    shown = messages
    if style in ("mistral", "gemma") and messages[0]["role"] == "system":
        shown = [{"role": "user", "content": messages[0]["content"] + "\n\n" + messages[1]["content"]}, *messages[2:]]
    row = tokenizer.apply_chat_template(shown, return_dict=True, return_assistant_tokens_mask=True)
    prompt = tokenizer.apply_chat_template(shown[:-1], return_dict=True, add_generation_prompt=True)
    return {
        "style": style,
        "tokenizer": STYLES[style],
        "messages": messages,
        "system_merged": shown is not messages,
        "input_ids": row["input_ids"],
        "labels": [token if on else -100 for token, on in zip(row["input_ids"], row["assistant_masks"], strict=True)],
        "prompt": prompt["input_ids"] if messages[-1]["role"] == "assistant" else None,
    }


def write_lines(name: str, rows: list[dict[str, Any]]) -> None:
    lines = [json.dumps(row, ensure_ascii=False, separators=(",", ":")) + "\n" for row in rows]
    (FIXTURES / name).write_text("".join(lines), encoding="utf-8")


def main() -> None:
    kinds = ["bytes", "pieces"]
    for kind in kinds:
        train(kind).save(str(FIXTURES / f"{kind}.json"), pretty=False)
    write_lines("chats.jsonl", [chat_case(style, messages) for style in STYLES for messages in CONVERSATIONS])
    texts = [{"tokenizer": kind, "text": TEXT, "input_ids": load(kind)(TEXT)["input_ids"]} for kind in kinds]
    write_lines("texts.jsonl", texts)


if __name__ == "__main__":
    main()
