"""Making an edit by its name, as the workbench, the command and the app all do."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from workbench.compile.loaded import Loaded
from workbench.compile.setup import Setup
from workbench.editing.cutting import cut
from workbench.editing.edited import Edit, Edited, Outcome, recorded, with_target_of
from workbench.editing.preparation import with_preparation
from workbench.editing.suppression import with_suppression
from workbench.model.structure import every_node
from workbench.rewrites.registry import Choices
from workbench.support.errors import BadInput

_EDITS: dict[str, Callable[..., Outcome]] = {each.__name__: each for each in (cut, with_preparation, with_suppression)}


def edited(setup: Setup, method: str, **options: Any) -> Setup:
    """Return the setup of the edited model. The choices stay, but for those of nodes that are gone."""
    make = _EDITS[method]
    outcome = make(setup, **options)
    usual = inspect.signature(make).parameters
    plain = {name: x.tolist() if isinstance(x, np.generic) else x for name, x in options.items()}
    given = {name: x for name, x in plain.items() if isinstance(x, np.ndarray) or x != usual[name].default}
    return _with_choices_of(setup, recorded(outcome, setup.loaded, method, given))


def without_last_edit(setup: Setup) -> Setup:
    loaded = setup.loaded
    if not isinstance(loaded, Edited):
        raise BadInput("The model has no edit to take back.")
    return _with_choices_of(setup, with_target_of(loaded, loaded.before))


def _with_choices_of(setup: Setup, loaded: Loaded) -> Setup:
    nodes = {None, *(node.name for node in every_node(loaded.model.ir.graph))}
    applied = frozenset(choice for choice in setup.choices.applied if choice[1] in nodes)
    undone = frozenset(choice for choice in setup.choices.undone if choice[1] in nodes)
    return Setup(loaded, Choices(applied, undone))


def edited_again(loaded: Loaded, edits: Iterable[Edit]) -> Loaded:
    """Return a model that was loaded anew, with the edits that it had. Their form follows its target."""
    setup = Setup(loaded)
    for edit in edits:
        setup = edited(setup, edit.method, **edit.options)
    return setup.loaded
