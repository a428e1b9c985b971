"""Plots, drawn with matplotlib. That takes a second to import, so only a command that draws imports this."""
