"""The figures: a module for each kind, exported by `arena.analysis`.

A plot takes its numbers from `data` or `statistics`, draws them on a `drawing.canvases.Canvas`, and
returns them. If it is a curve for each run, `drawing.panels.draw_curves` does the drawing.
"""
