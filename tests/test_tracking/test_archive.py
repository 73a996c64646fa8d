import gzip
import io
import os
import subprocess
import tarfile

import pytest
from repos import commit, git, put

from tracking import DamagedError, NotFoundError, TrackingError, archive, files, maintenance, runs

KEY = "-----BEGIN OPENSSH PRIVATE " + "KEY-----\n" + "A" * 70


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "project"
    put(
        folder, {"train.py": "a = 1\n", "pkg/é $(x).py": "", "gone.py": "", ".gitignore": "*.log\n"}
    )
    monkeypatch.chdir(folder / "pkg")
    monkeypatch.setenv("TRACKING_ROOT", str(folder / "output"))
    return folder


def test_the_working_tree_is_archived_without_what_must_stay_out(project, monkeypatch, tmp_path):
    commit(project)
    put(project / "vendor", {"lib.py": "inner"})
    commit(project / "vendor")
    monkeypatch.setenv("MY_TOKEN", "hush-hush-hush")
    (project / "gone.py").unlink()
    (project / "link").symlink_to("train.py")
    secrets = {".env": "", "deploy": KEY, "cfg.yaml": "t: hush-hush-hush", "a.pem": ""}
    put(project, {"train.py": "a = 2\n", "new.py": "", "x.log": "", "big": "x" * 101, **secrets})
    (project / "train.py").chmod(0o755)
    run, status = runs.new_run(), git(project, "status", "--porcelain")
    with pytest.warns(UserWarning, match=r"\.env .*big \(over 100 bytes\)"):
        made = archive.archive(run, max_bytes=100)
    expected = {".gitignore", "link", "new.py", "pkg/é $(x).py", "train.py", "vendor/lib.py"}
    assert set(archive.ls(run)) == set(made.files) == expected
    assert set(archive.left_out(run)) == {*secrets, "big", "output"}
    assert git(project, "status", "--porcelain") == status

    theirs = tmp_path / "by-tar"
    theirs.mkdir()
    subprocess.run(["tar", "xzf", files.path(run, "archive.tar.gz"), "-C", theirs], check=True)
    ours = archive.extract(run, tmp_path / "ours")
    subprocess.run(["diff", "-r", "--no-dereference", ours, theirs], check=True)
    assert (ours / "link").read_text() == "a = 2\n" and os.access(ours / "train.py", os.X_OK)
    with pytest.raises(TrackingError, match="not an empty folder"):
        archive.extract(run, ours)
    with pytest.raises(NotFoundError, match="left out: over 100 bytes"):
        archive.show(run, "big")


def test_it_works_outside_git(project):
    put(project, {"env/pyvenv.cfg": "", "__pycache__/a.pyc": "", ".cache/a": ""})
    with pytest.warns(UserWarning, match=r"env \(not source\)"):
        made = archive.archive(run := runs.new_run(), project)
    assert set(made.files) == {".gitignore", "gone.py", "pkg/é $(x).py", "train.py"}
    with pytest.raises(TrackingError, match="The source is over 1,000 bytes"):
        archive.archive(run, project, max_total_bytes=1000)
    assert archive.ls(run) == made.files


def test_a_folder_that_git_ignores_is_archived_as_a_plain_one(project):
    put(project, {"side.log/main.py": ""})
    commit(project)
    assert archive.archive(runs.new_run(), project / "side.log").files == ["main.py"]


def test_a_diff_applies_and_code_is_shown_as_text(project, tmp_path):
    commit(project)
    archive.archive(old := runs.new_run())
    archive.archive(old)
    put(project, {"train.py": 'a = "<script>"', "added.py": "b\n"})
    with pytest.raises(TrackingError, match="archive of other code"):
        archive.archive(old)
    archive.archive(new := runs.new_run())
    patched = archive.extract(old, tmp_path / "patched")
    subprocess.run(
        ["git", "apply"], input=archive.diff(old, new), text=True, cwd=patched, check=True
    )
    subprocess.run(["diff", "-r", patched, archive.extract(new, tmp_path / "new")], check=True)
    shown = archive.show(new, "train.py")
    assert shown == 'a = "<script>"' and archive.diff(new, new) == ""
    assert "&lt;script&gt;" in shown._repr_html_() and "color" in shown._repr_html_()


def test_extracting_never_writes_outside_the_target(tmp_path):
    run, outside = runs.new_run(), tmp_path / "outside"
    outside.mkdir()
    links = {"out": str(outside), "here": ".", "sly": "here/here/../outside"}
    with tarfile.open(files.path(run, "archive.tar.gz"), "w:gz") as tar:
        for name in [*links, "../outside/a", str(outside / "b"), "out/c", "sly/d", "fine"]:
            member = tarfile.TarInfo(name)
            if name in links:
                member.type, member.linkname = tarfile.SYMTYPE, links[name]
            tar.addfile(member, io.BytesIO())
    with pytest.warns(UserWarning, match="would leave"):
        target = archive.extract(run, tmp_path / "target")
    assert not list(outside.iterdir()) and (target / "fine").exists()
    assert all(path.resolve().is_relative_to(target) for path in target.iterdir())


@pytest.mark.parametrize("harm", [lambda d: d[:-9], lambda d: d[:-8] + bytes(8), lambda d: b"x"])
def test_a_damaged_archive_is_named(project, harm):
    path = archive.archive(run := runs.new_run()).path
    path.write_bytes(harm(path.read_bytes()))
    with pytest.raises(DamagedError, match="archive.tar.gz is damaged"):
        archive.ls(run)
    assert [damage.path for damage in maintenance.check()] == [path]


@pytest.mark.slow
def test_a_repository_of_dubious_ownership_is_not_read_and_the_fix_works(project, monkeypatch):
    import arena

    commit(project)
    monkeypatch.setenv("GIT_TEST_ASSUME_DIFFERENT_OWNER", "1")  # git's own switch for tests
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(project.parent / "gitconfig"))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    with pytest.warns(UserWarning) as caught:
        run = arena.train(boardsize=3, width=4, nodes=2, samples=64, n_envs=8, progress=False)
    commit_note, archive_note = (str(warning.message) for warning in caught)
    assert "commit is not recorded" in commit_note and "without an archive" in archive_note
    assert runs.status(run) == "finished" and runs.info(run)["_git"] is None
    with pytest.raises(TrackingError, match="^Cannot read .* distrusts .*`.$"):
        archive.archive(run, project)
    subprocess.run(archive_note.split("`")[1], shell=True, check=True)
    assert "train.py" in archive.archive(run).files and runs.info(runs.new_run())["_git"]


def test_an_archive_that_unpacks_to_gigabytes_is_refused_unread():
    run, member = runs.new_run(), tarfile.TarInfo("zeros")
    member.size = 4 * 10**9
    files.path(run, "archive.tar.gz").write_bytes(gzip.compress(member.tobuf() + bytes(10**6)))
    with pytest.raises(DamagedError, match="unpacks to over 1,000,000,000 bytes"):
        archive.ls(run)
