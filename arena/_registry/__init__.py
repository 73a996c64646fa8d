"""The games, networks and agents that a run's params can name.

Loading a run looks its names up here. So it never imports or runs anything but what the program has
registered, or the user has named or installed as a plug-in.
"""

from . import plugins
from .games import (
    GameFactory,
    check_game,
    check_training_game,
    game_factory,
    is_openspiel,
    make_world,
    rules_of,
)
from .networks import (
    is_stored,
    make_network,
    network_arguments,
    network_of,
    own_params,
    with_network_defaults,
)
from .providers import add_providers, as_recorded, record_users, without_providers
from .registering import register_agent, register_game, register_network
from .tables import (
    AGENT,
    GAME,
    NETWORK,
    Entry,
    adopt,
    entries_for,
    find,
    get_provider,
    make_missing_error,
    name_in,
)

__all__ = [
    "AGENT",
    "GAME",
    "NETWORK",
    "Entry",
    "GameFactory",
    "adopt",
    "as_recorded",
    "check_game",
    "check_training_game",
    "entries_for",
    "find",
    "game_factory",
    "is_openspiel",
    "is_stored",
    "make_network",
    "make_world",
    "make_missing_error",
    "name_in",
    "network_arguments",
    "network_of",
    "own_params",
    "plugins",
    "record_users",
    "get_provider",
    "register_agent",
    "register_game",
    "register_network",
    "rules_of",
    "with_network_defaults",
    "add_providers",
    "without_providers",
]
