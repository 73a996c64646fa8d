"""Who plays in a tournament, and whether their code is as it was."""
