"""A decoder's prompt and what it generates, as ids or, with a tokenizer, as text."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from workbench.app.findings import finding
from workbench.app.graph_data import Json
from workbench.app.settings import whole_number
from workbench.data.datasets.preparations import preparation_of
from workbench.network.dtypes import Array
from workbench.support.errors import BadInput


def tokenizer_at(path: str) -> Any:
    """Return the tokenizer in a tokenizer.json, or None if no path is given."""
    if not path.strip():
        return None
    file = Path(path.strip()).expanduser()
    preparation = preparation_of(file) if file.is_file() else None
    if preparation is None or preparation.kind != "text":
        raise BadInput(f"{file} is not a tokenizer.json.", hint="With none, the prompt is the ids of its tokens.")
    return preparation.function


def prompt_ids(prompt: str, tokenizer: Any) -> list[int]:
    if not prompt.strip():
        hint = "Type its text." if tokenizer else "Type the ids of its tokens, such as 1, 5, 9."
        raise BadInput("There is no prompt.", hint=hint)
    if tokenizer:
        return tokenizer(prompt)["input_ids"].tolist()
    hint = "To type text, choose the model's tokenizer.json."
    return [whole_number("id of a token", each, hint) for each in re.findall(r"[^\s,\[\]]+", prompt)]


def tokens_data(ids: Array, precision: object, tokenizer: Any) -> Json:
    rows = ids.tolist()
    how = ""
    if precision:
        how = f" in {precision}" if isinstance(precision, str) else " in a plan"
    as_ids = " · ".join(", ".join(map(str, row)) for row in rows)
    if not tokenizer:
        return {"findings": [finding(f"Generated{how}: {as_ids}", tone="plain")]}
    as_text = " · ".join(f"“{tokenizer.text_of(row)}”" for row in rows)
    return {"findings": [finding(f"Generated{how}: {as_text}", tone="plain"), finding(f"As ids: {as_ids}")]}
