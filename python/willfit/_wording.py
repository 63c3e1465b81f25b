"""The library's messages name flags. In Python they name keywords."""

import re

from ._settings import Settings

KEYWORDS = {*Settings.__annotations__, "out", "format", "type", "config", "trainer", "base"}
# The words that messages give as values. Any other word after a flag goes on with the sentence.
VALUES = "nf4|int8|bf16|f16|f32|q8_0|q4_k_m|mixed|full|lora|cpu|gpu|none|layers|adamw8bit|adamw|sgd|whole|gguf|merged"
# What stands in backticks is a command, and stays one.
FLAG = re.compile(
    r"`[^`]*`|(?<![^\s(])--([a-z][a-z0-9-]*)"
    rf"(?: (?:([\d.]*\d(?:e-?\d+)?)|(\d[\d.]*[MG]i?B|memory:\w+|{VALUES}))(?![\w/-]))?"
)


def in_keywords(message: str) -> str:
    def keyword(flag: re.Match[str]) -> str:
        name, number, word = (flag[1] or "").replace("-", "_"), flag[2], flag[3]
        if name not in KEYWORDS:
            return flag[0]
        if Settings.__annotations__.get(name) == bool | None:
            return f"{name}=True{flag[0][2 + len(name) :]}"
        return f'{name}="{word}"' if word else f"{name}={number}" if number else f"`{name}`"

    return FLAG.sub(keyword, message).replace("run the same command", "make the same call")
