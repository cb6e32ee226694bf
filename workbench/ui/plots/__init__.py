"""Plotly figures. They set no background or font colour, so that they suit light and dark pages."""
