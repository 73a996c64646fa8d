"""One importer for each kind of source that becomes runs.

A new one is a module here that adds its runs through `job.start_import`, as `pavlov` does. Export
it from `migrations`, and give it a command in `tracking/_cli/migrate_commands.py`. Another format
of log in a run's folder needs no importer, but only a reader in `_log_readers`.
"""
