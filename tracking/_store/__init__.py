"""The store on disk. Each room may import only those listed after it.

files: The files and source code that a run holds, and the search of a file for secrets.
edits: Changes to stored runs, which survive a kill and can be taken back.
snapshots: Snapshots' metadata and tensors.
runs: Runs' info and status, selections, and the trash.
secrets: What a secret is, and hiding it in values and text.

Below them all are the modules here: where the store is, how values are encoded, and changes.
"""
