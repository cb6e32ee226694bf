"""From a line of text to tokens."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from workbench.network.dtypes import Array

_MOST_TOKENS = 512


class Tokens:
    """A tokenizer that keeps each line at its own length, whatever padding its file was saved with."""

    def __init__(self, content: dict[str, Any], longest: float | None) -> None:
        longest = int(min(longest or _MOST_TOKENS, _MOST_TOKENS))
        cut = {"direction": "Right", "max_length": longest, "strategy": "LongestFirst", "stride": 0}
        try:
            tokenizer = Tokenizer.from_str(json.dumps(content | {"padding": None, "truncation": cut}))
        except Exception as error:  # The library has no class of its own.
            raise ValueError(str(error)) from None
        # Before version 1, which transformers still asks for, a tokenizer encodes as it is.
        self._tokenizer: Any = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer

    def text_of(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False)

    def __call__(self, line: str) -> dict[str, Array]:
        encoded = self._tokenizer.encode(line)
        ids = np.array(encoded.ids, np.int64)
        types = np.array(encoded.type_ids, np.int64)
        if not ids.size:
            raise ValueError("it has no token")
        return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": types}
