"""What a run's params and channels mean when they do not say."""

DEFAULT_GAME = "hex"
DEFAULT_NETWORK = "fc"
DEFAULT_NODES = 64

# An eElo channel is this, and then the name of its zero point.
ELO_PREFIX = "elo-"
REFERENCE = "reference"
