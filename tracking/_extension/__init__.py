"""The protocol by which the ledger's owner takes part in a store, and how runs hold its ratings."""
