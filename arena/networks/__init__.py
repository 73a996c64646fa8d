"""The built-in networks, and what is done with any network: reading it, trying it and stacking it.

Nothing is public here. `arena.agents` exports `FCModel` and `ResNet`.
"""

__all__: list[str] = []
