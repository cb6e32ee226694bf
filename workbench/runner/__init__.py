"""Running engines and shipped folders, for the workbench's own GPU and for run.py.

This package is copied into each shipped folder, where it has Python 3.8 and NumPy, and no workbench.
"""
