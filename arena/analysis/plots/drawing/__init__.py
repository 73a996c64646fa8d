"""What the plots share: the canvas, panels of curves, legends, lettering and style."""
