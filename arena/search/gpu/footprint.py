"""How much of a GPU's memory a search takes."""

from __future__ import annotations

from ...worlds import Hex, World


def estimate_search_bytes(world: World, nodes: int, width: int) -> int:
    """Returns a little more than the device memory that one game's search takes."""
    per_node = 6 * max(32, 2 * world.n_actions) + 32
    if type(world) is not Hex:  # each node then holds a whole position
        per_node += world.obs[0].nbytes
    return 2 * max(nodes, 16) * per_node + 16 * (width + world.n_actions)
