"""The shapes that a verdict speaks of."""

from __future__ import annotations

from workbench.data.ranges.size_range import SizeRange, spelled
from workbench.support.wording import shape_text

_MOST_SHOWN = 6
_SUGGESTED_BATCH = 8


def scope_of(sizes: SizeRange) -> str:
    if not sizes.sample:
        return "The inputs' shapes are fixed."
    if len(sizes.profiles) > 1:
        each = (f"{name}, {_sizes_of(profile)}" for name, profile in zip(sizes.names, sizes.profiles, strict=True))
        return f"It was judged for {'; and for '.join(each)}."
    if sizes.varying:
        return f"It was judged for {_sizes_of(sizes)}."
    low = sizes.ends[0]
    shapes = [f"'{name}' {shape_text(shape)}" for name, shape in sizes.shapes_at(low).items()]
    whose = "the sample's shape" if low == sizes.sample else "one shape"
    return f"It was judged for {whose} only: {_joined(shapes)}."


def _sizes_of(sizes: SizeRange) -> str:
    low, _, high = sizes.ends
    varying = [f"{spelled(symbol)} from {low[symbol]} to {high[symbol]}" for symbol in sizes.varying]
    held = [f"{spelled(symbol)} at {size}" for symbol, size in low.items() if symbol not in sizes.varying]
    parts = [_joined(varying)] if varying else []
    if held:
        parts.append(f"with {_joined(held)} only")
    return ", ".join(parts)


def suggested_range(sizes: SizeRange) -> dict[str, str]:
    """Return a range to begin with, as arguments of `load`, if the model has dynamic axes and no range."""
    if not sizes.sample or sizes.varying:
        return {}
    batches = {str(shape[0]) for shape in sizes.inputs.values()}
    low = {symbol: 1 if symbol in batches else size for symbol, size in sizes.ends[0].items()}
    high = {s: max(size, _SUGGESTED_BATCH) if s in batches else 2 * size for s, size in sizes.ends[2].items()}
    return {"min_shapes": _as_argument(sizes, low), "max_shapes": _as_argument(sizes, high)}


def _as_argument(sizes: SizeRange, point: dict[str, int]) -> str:
    if all(symbol.isidentifier() and symbol not in sizes.inputs for symbol in point):
        return ",".join(f"{symbol}={size}" for symbol, size in point.items())
    return ",".join(f"'{name}':{'x'.join(map(str, shape))}" for name, shape in sizes.shapes_at(point).items())


def _joined(parts: list[str]) -> str:
    text = ", ".join(parts[:_MOST_SHOWN])
    if len(parts) > _MOST_SHOWN:
        text += f" and {len(parts) - _MOST_SHOWN} more"
    return text
