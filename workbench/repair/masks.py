from typing import Any


def compute_all_rows(mended: Any, conversion: Any) -> None:
    pass
