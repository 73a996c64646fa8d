"""One tree search, written three ways: a plain reference, CPU kernels and GPU kernels.

`backends` has the table that picks among the kernels. Nothing here is public:
`arena.agents.SearchAgent` is the way in.
"""

__all__: list[str] = []
