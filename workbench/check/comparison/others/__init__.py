"""Comparing with something other than the model itself: another export, or a function."""
