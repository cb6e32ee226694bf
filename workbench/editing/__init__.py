"""Editing the ends of a model: cutting it, preparing pixels in front of it, and suppressing boxes behind it."""
