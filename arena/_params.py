"""What a run's params, and some arguments, are when they are not given."""

# The ledger's name for a game that has scores ends in the first, or if not zero-sum the second.
SCORES_MARK, DIFFERENCE_MARK = "+scores", "+difference"
# Before that comes this and the count of seats, if the game is played at tables and not in pairs.
SEATS_MARK = "+seats"
DEFAULT_GAME = "hex"
DEFAULT_NETWORK = "fc"
DEFAULT_NODES = 64
FULL_PRECISION = "fp32"
# The network of a language model, and the key of a snapshot that says how to rebuild it.
LANGUAGE = "lm"
# The network of a run whose checkpoints are ONNX files, and the key of a snapshot that holds one.
ONNX = "onnx"
# The network of a run from Stable-Baselines3, and the key of a snapshot that describes its policy.
SB3 = "sb3"


class Default:
    """An argument's default, which can be told from the same value when a caller gives that."""


class DefaultText(str, Default):
    pass


class DefaultInt(int, Default):
    pass


class DefaultNumber(float, Default):
    pass
