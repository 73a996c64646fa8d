"""What a run's params and channels mean when they do not say."""

DEFAULT_GAME = "hex"
DEFAULT_NETWORK = "fc"
DEFAULT_NODES = 64
# The network of a language model, and the key of a snapshot that says how to rebuild it.
LANGUAGE = "lm"

# An eElo channel is this, and then the name of its zero point.
ELO_PREFIX = "elo-"
REFERENCE = "reference"
