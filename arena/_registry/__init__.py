"""The games, networks and agents that a run's params can name.

Loading a run looks its names up here. So it never imports or runs anything but what the program has
registered, or the user has named or installed as a plug-in.
"""

from . import plugins
from .games import (
    GameFactory,
    check_game,
    check_training_game,
    find_game_factory,
    is_openspiel,
    make_world,
    name_rules,
)
from .networks import (
    add_network_defaults,
    get_network,
    get_network_arguments,
    is_stored,
    list_network_params,
    make_network,
)
from .providers import add_providers, build_run_keywords, drop_providers, record_users
from .registering import register_agent, register_game, register_network
from .tables import (
    AGENT,
    GAME,
    NETWORK,
    Entry,
    adopt,
    collect_entries,
    find,
    get_name,
    get_provider,
    make_missing_error,
)

__all__ = [
    "AGENT",
    "GAME",
    "NETWORK",
    "Entry",
    "GameFactory",
    "adopt",
    "build_run_keywords",
    "check_game",
    "check_training_game",
    "collect_entries",
    "find",
    "find_game_factory",
    "is_openspiel",
    "is_stored",
    "make_network",
    "make_world",
    "make_missing_error",
    "get_name",
    "get_network_arguments",
    "get_network",
    "list_network_params",
    "plugins",
    "record_users",
    "get_provider",
    "register_agent",
    "register_game",
    "register_network",
    "name_rules",
    "add_network_defaults",
    "add_providers",
    "drop_providers",
]
