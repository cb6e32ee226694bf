"""The batches that a model gets from data."""

from workbench.bench import setup_of
from workbench.data.batches.reader import Reader


class _Alone:
    """Each sample is a batch of its own."""

    symbols = frozenset()
    joins_images = True

    def holds(self, inputs, along, *, is_fixed):
        return False


def reader_for(bench):
    loaded = setup_of(bench).loaded
    return Reader(loaded.model, loaded.inputs, _Alone())


def batches_for(bench, data):
    return list(reader_for(bench).batches(data, "data"))
