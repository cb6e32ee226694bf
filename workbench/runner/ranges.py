"""Which of an engine's profiles takes some inputs."""

from __future__ import annotations

from typing import Any, Iterable, Mapping, Sequence

Sizes = Sequence[int]
Ranges = Mapping[str, Sequence[Sizes]]
"""One profile: for each input, its least, usual and greatest sizes."""


def lies_within(sizes: Sizes, bounds: Sequence[Sizes]) -> bool:
    least, _, greatest = bounds
    return len(sizes) == len(least) and all(low <= size <= high for low, size, high in zip(least, sizes, greatest))


def outside(profile: Ranges, sizes: Mapping[str, Sizes]) -> list[str]:
    """Return the inputs whose `sizes` the profile does not take."""
    return [name for name, bounds in profile.items() if name in sizes and not lies_within(sizes[name], bounds)]


def first_profile(profiles: Iterable[Ranges], sizes: Mapping[str, Sizes]) -> int | None:
    """Return the number of the first profile that takes the `sizes`."""
    return next((number for number, profile in enumerate(profiles) if not outside(profile, sizes)), None)


def profiles_in(ports: Sequence[Any]) -> list[Ranges]:
    """Return the profiles of a stage whose inputs are as a manifest has them. There is at least one."""
    profiles: list[dict[str, Sequence[Sizes]]] = [{}]
    for port in (port for port in ports if port["range"]):
        for number, ends in enumerate(port.get("profiles", [port["range"]])):
            if number == len(profiles):
                profiles.append({})
            profiles[number][port["name"]] = (ends["min"], ends["opt"], ends["max"])
    return list(profiles)


def sizes_of(ports: Sequence[Any], feeds: Mapping[str, Any]) -> dict[str, Sizes]:
    """Return what a profile bounds of each input: a shape tensor's values, and any other's shape."""
    arrays = ((port, feeds[port["name"]]) for port in ports)
    return {port["name"]: x.ravel().tolist() if port["is_size"] else list(x.shape) for port, x in arrays}
