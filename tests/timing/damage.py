"""Damage for JSON documents."""

import copy


def damaged(document, generator):
    """A copy with one value, at any depth, replaced by another kind."""
    document = parent = copy.deepcopy(document)
    while True:
        key = generator.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        if not (parent[key] and isinstance(parent[key], dict | list)) or generator.random() < 0.2:
            parent[key] = generator.choice([None, -1, 1.5, "", [], {}, [[]], True])
            return document
        parent = parent[key]
