"""What a network's outputs mean, and whether they can be trusted, found on real positions.

A network is only a function here, so torch's and ONNX's are treated alike. Nothing is public.
"""

__all__: list[str] = []
