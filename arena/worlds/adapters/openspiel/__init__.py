"""OpenSpiel's games as worlds. They need `pip install open_spiel`."""
