"""The run browser's page: its data, its HTML and its scripts. `reporting` is its public face."""
