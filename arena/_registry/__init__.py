"""The games, networks and agents that a run's params can name. `arena.common` registers them."""

# ruff: noqa: F401
from . import plugins
from .games import (
    GameFactory,
    check_game,
    check_training_game,
    find_game_factory,
    find_library,
    find_simulator,
    find_traits,
    is_openspiel,
    make_game_factory,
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
