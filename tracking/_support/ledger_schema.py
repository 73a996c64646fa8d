"""The statements that set up a ledger. docs/format.md describes its tables."""

# Rows are only ever added, and each has a key that says what it is, so the union of two ledgers is
# a ledger. `tracking merge` relies on that.
SCHEMA = (
    "CREATE TABLE players (id TEXT PRIMARY KEY, spec TEXT NOT NULL) WITHOUT ROWID",
    """CREATE TABLE names (
        player TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (player, name)
    ) WITHOUT ROWID""",
    """CREATE TABLE results (
        rules TEXT NOT NULL, player1 TEXT NOT NULL, player2 TEXT NOT NULL,
        seed INTEGER NOT NULL, start INTEGER NOT NULL, games INTEGER NOT NULL,
        wins1 INTEGER NOT NULL, wins2 INTEGER NOT NULL, draws INTEGER NOT NULL,
        moves INTEGER NOT NULL, parts TEXT,
        PRIMARY KEY (rules, player1, player2, seed, start, games)
    ) WITHOUT ROWID""",
    """CREATE TABLE games (
        rules TEXT NOT NULL, player1 TEXT NOT NULL, player2 TEXT NOT NULL,
        seed INTEGER NOT NULL, number INTEGER NOT NULL, winner INTEGER, moves TEXT NOT NULL,
        forfeit TEXT, PRIMARY KEY (rules, player1, player2, seed, number)
    ) WITHOUT ROWID""",
    """CREATE TABLE forfeits (
        rules TEXT NOT NULL, player1 TEXT NOT NULL, player2 TEXT NOT NULL, seed INTEGER NOT NULL,
        start INTEGER NOT NULL, seat INTEGER NOT NULL, reason TEXT NOT NULL, games INTEGER NOT NULL,
        PRIMARY KEY (rules, player1, player2, seed, start, seat, reason)
    ) WITHOUT ROWID""",
    "CREATE TABLE books (rules TEXT PRIMARY KEY, openings TEXT NOT NULL) WITHOUT ROWID",
)
