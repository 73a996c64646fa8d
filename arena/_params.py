"""What a run's params are when it does not give them."""

DEFAULT_GAME = "hex"
DEFAULT_NETWORK = "fc"
DEFAULT_NODES = 64
# The network of a language model, and the key of a snapshot that says how to rebuild it.
LANGUAGE = "lm"
