import pytest


@pytest.fixture
def quick_runs(monkeypatch):
    """Spares new runs their questions to git, and writes their wait for the disk."""
    monkeypatch.setattr("tracking._store.runs.provenance._describe_checkout", lambda: None)
    monkeypatch.setattr("tracking._support.disk.sync", lambda path: None)
