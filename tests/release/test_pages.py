"""`provisor docs`, against real git repositories."""

import json
import os
import sys

import pytest

from kit import commit, git, linux_only, provisor, snapshot, write
from kit.registries import basic, git_server
from provisor.publishing.docs import docs
from provisor.support.errors import PrerequisiteError, UsageError, WorkError

BUILD = """
    import os, pathlib, shutil, sys
    out = pathlib.Path(sys.argv[1])
    shutil.copytree("pages", out, dirs_exist_ok=True)
    (out / "about.txt").write_text(sys.argv[2] + os.environ.get("PROVISOR_PAGES_TOKEN", ""))
    (out / ".doctrees").mkdir()
    (out / ".doctrees/cache").write_bytes(os.urandom(8))
"""
COMMAND = json.dumps([sys.executable, "build.py", "{out}", "{version}"])


def manifest(section=f"{{command: {COMMAND}}}"):
    return {"provisor.yaml": f"format: 1\nproject: {{name: demo, version: {{file: VERSION}}}}\ndocs: {section}\n"}


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.delenv("PROVISOR_PAGES_TOKEN", raising=False)


@pytest.fixture
def project(tmp_path):
    files = {**manifest(), "VERSION": "1.0", "build.py": BUILD, "pages/index.html": "one"}
    commit(write(tmp_path / "my project", files))
    return tmp_path / "my project"


@pytest.fixture
def remote(project, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", project, "remote.git")
    git(project, "remote", "add", "origin", tmp_path / "remote.git")
    return tmp_path / "remote.git"


def clone(remote, name, *options):
    git(remote.parent, "clone", "-q", *options, remote.as_uri(), name)
    return remote.parent / name


def read(repository, path):
    return git(repository, "show", f"gh-pages:{path}")


def released(project, version, **options):
    return docs(write(project, {"VERSION": version}), release=True, **options)


def test_versions_and_stable(project):
    assert (docs(project).folder, "url=main/" in read(project, "index.html")) == ("main", True)
    for version, stable in [("1.9", "1.9"), ("1.10", "1.10"), ("2.0rc1", "1.10"), ("1.9.1", "1.10")]:
        assert released(project, version).stable == stable == read(project, "stable/about.txt")
    listed = json.loads(read(project, "versions.json"))
    assert [item["version"] for item in listed] == ["main", "2.0rc1", "1.10", "1.9.1", "1.9"]
    assert [item["version"] for item in listed if item["aliases"] == ["stable"]] == ["1.10"]
    assert [read(project, f"{name}/about.txt") for name in ("main", "1.9")] == ["1.0", "1.9"]
    assert "url=stable/" in read(project, "index.html")
    assert '<a href="1.9.1/">' in read(project, "versions.html")
    assert read(project, ".nojekyll") == ""


def edit_branch(project, files, remove=()):
    site = project.parent / "edited"
    if git(project, "branch", "--list", "gh-pages"):
        git(project, "clone", "-q", "-b", "gh-pages", ".", site)
    for name in remove:
        (site / name).unlink()
    commit(write(site, files))
    git(site, "push", "-q", project, "HEAD:refs/heads/gh-pages")


def test_the_users_entries_on_the_branch_are_neither_versions_nor_replaced(project):
    files = dict.fromkeys(("2024/index.html", "3.0/a", "main/a", "stable/a", "versions.json"), "mine")
    edit_branch(project, files)
    assert [released(project, version).versions for version in ("1.0", "1.1")] == [("1.0",), ("1.1", "1.0")]
    assert "url=1.1/" in read(project, "index.html")
    for options in ({"nightly": True}, {"release": True}):
        with pytest.raises(UsageError, match=r"(main|3.0)/ on gh-pages is in the way"):
            docs(write(project, {"VERSION": "3.0"}), **options)
    assert {name: read(project, name) for name in files} == files


@pytest.mark.parametrize("has_history", [True, False])
def test_a_branch_with_no_record_keeps_its_versions_and_loses_a_year_that_it_listed(project, has_history):
    if has_history:
        released(project, "1.0")
    listed = [
        {"version": name, "title": name, "aliases": ["stable"] * (name == "2024"), "url": f"{name}/"}
        for name in ("main", "2024", "1.0")
    ]
    files = {f"{name}/index.html": name for name in ("main", "2024", "1.0", "stable")}
    edit_branch(project, {**files, "versions.json": json.dumps(listed)}, [".provisor-docs.json"] * has_history)
    assert docs(project).versions == ("main", "1.0")
    assert [read(project, f"{name}/index.html") for name in ("main", "2024", "stable")] == ["one", "2024", "1.0"]


def test_a_version_that_is_a_year_is_kept_without_a_record(project):
    released(project, "2024")
    edit_branch(project, {}, [".provisor-docs.json"])
    assert released(project, "2023.1").stable == docs(project).stable == "2024"


def test_the_tag_makes_a_release(project):
    git(project, "tag", "v11.0")
    assert docs(project, dry_run=True).folder == "main"
    git(project, "tag", "demo2-v1.0")
    assert [docs(project, dry_run=True, nightly=nightly).folder for nightly in (False, True)] == ["1.0", "main"]
    assert git(project, "branch", "--list", "gh-pages") == ""


def test_only_a_change_is_committed(project):
    first = docs(write(project, {"pages/old.html": "old"}))
    commit(project, date="2027-01-01T00:00:00Z")
    assert provisor("docs", project, "--nightly").stdout == "Nothing changed in main/ on gh-pages.\n"
    assert git(project, "rev-parse", "gh-pages") == first.commit
    (project / "pages/old.html").unlink()
    assert docs(project).committed
    assert git(project, "diff", "--name-status", "gh-pages~", "gh-pages") == "D\tmain/old.html"


def test_the_users_work_is_untouched_and_the_pages_are_exact(project):
    pages = {"a/b/é x.html": b"1\r\n", "a.b": b"2", "a0": b"3", "-x.js": b"4", **{f"n/{n}": b"5" for n in range(150)}}
    write(project, {".gitignore": "*.js", ".gitattributes": "* text=auto", "staged": "x"})
    write(project / "pages", pages)
    git(project, "add", "staged")

    def state():
        files = snapshot(project).items()
        return {path: data for path, data in files if path.parts[0] != ".git" or path.name in ("index", "HEAD")}

    before = state()
    docs(project)
    assert state() == before
    git(project, "fsck", "--strict")
    git(project, "clone", "-q", "-b", "gh-pages", "-c", "core.autocrlf=false", ".", "../site")
    stored = {path.as_posix(): data for path, data in snapshot(project.parent / "site/main").items()}
    assert stored == {**pages, "index.html": b"one", "about.txt": b"1.0"}


def test_a_shallow_clone_adds_to_the_remotes_branch(project, remote):
    released(project, "0.9", push=True)
    site = write(clone(remote, "site", "-b", "gh-pages"), {"CNAME": "a", "index.html": "mine", "größe/a": "b"})
    before = commit(site)
    git(site, "push", "-q")
    job = clone(remote, "job", "--depth=1")
    git(job, "checkout", "-q", "--detach")
    assert docs(job, nightly=True, push=True).pushed
    assert git(remote, "rev-parse", "gh-pages~") == before
    changed = git(remote, "diff", "--name-only", before, "gh-pages").split()
    assert changed == [".provisor-docs.json", "main/about.txt", "main/index.html", "versions.html", "versions.json"]
    again = docs(job, nightly=True, push=True)
    assert (again.committed, again.pushed) == (False, False)


@linux_only
@pytest.mark.parametrize("exists", [False, True])
def test_a_push_that_loses_a_race_is_tried_again(project, remote, exists):
    if exists:
        released(project, "0.9", push=True)
    job, rival = clone(remote, "job", "--depth=1"), clone(remote, "rival")
    released(rival, "2.0")
    hook = f'#!/bin/sh\nrm "$0"\nunset GIT_DIR\ngit -C "{rival}" push -q origin gh-pages\n'
    (write(job, {".git/hooks/pre-push": hook}) / ".git/hooks/pre-push").chmod(0o755)
    done = provisor("docs", job, "--release", "--push")
    assert "has moved on origin" in done.stderr
    assert [read(remote, f"{name}/about.txt") for name in ("1.0", "2.0", "stable")] == ["1.0", "2.0", "2.0"]


def test_unpushed_commits_are_kept(project, remote):
    released(project, "1.0")
    released(clone(remote, "rival"), "2.0", push=True)
    assert docs(project, push=True).versions == ("main", "2.0", "1.0")
    assert (read(remote, "1.0/about.txt"), read(remote, "stable/about.txt")) == ("1.0", "2.0")
    released(write(project, {"pages/index.html": "ours"}), "2.0")
    released(write(remote.parent / "rival", {"pages/index.html": "theirs"}), "2.0", push=True)
    with pytest.raises(WorkError, match=r"2\.0 was changed both"):
        docs(project, push=True)


def test_a_refused_push_leaves_nothing(project, remote):
    git(remote, "config", "receive.hideRefs", "refs/heads/gh-pages")
    with pytest.raises(WorkError, match="may write to it"):
        docs(project, push=True)
    assert git(project, "branch", "--list", "gh-pages") == ""


def test_without_the_remote_only_a_push_fails(project):
    git(project, "remote", "add", "origin", project / "gone")
    assert "origin cannot be reached" in provisor("docs", project).stderr
    with pytest.raises(WorkError, match="cannot fetch gh-pages"):
        docs(project, push=True)


def test_a_token_reaches_the_remote_and_nothing_else(project, remote):
    with git_server(remote.parent, basic("x-access-token", "right-secret")) as url:
        git(project, "remote", "set-url", "origin", url.replace("//", "//job:job-secret@") + "/remote.git")
        git(project, "config", f"http.{url}/.extraheader", "Authorization: Basic checkout")
        for token, code in (("wrong-secret", 1), ("right-secret", 0)):
            done = provisor("docs", project, "--push", "-v", env={"PROVISOR_PAGES_TOKEN": token}, code=code)
            assert "-secret" not in done.stdout + done.stderr
    assert read(remote, "main/about.txt") == "1.0"


@pytest.mark.parametrize(
    ("section", "error", "said"),
    [
        ("{}", UsageError, "provisor.yaml:3:1: docs.command is missing"),
        ("{command: [make, html]}", UsageError, "does not use {out}"),
        ('{command: [no-such-program, "{out}"]}', PrerequisiteError, "docs.requires"),
        (f'{{command: [{json.dumps(sys.executable)}, -c, "1/0", "{{out}}"]}}', WorkError, "ZeroDivisionError"),
        (f'{{command: [{json.dumps(sys.executable)}, -c, "0", "{{out}}"]}}', WorkError, "wrote nothing"),
        (f"{{command: {COMMAND}, branch: work}}", UsageError, "work is checked out"),
        (f"{{command: {COMMAND}, branch: --all}}", UsageError, "not a name that git accepts"),
        (f"{{command: {COMMAND}, directory: gone}}", UsageError, "gone is not a folder"),
        (f"{{command: {COMMAND}, remote: other}}", UsageError, 'no git remote "other"'),
    ],
)
def test_mistakes_are_named(project, remote, section, error, said):
    git(project, "switch", "-q", "-c", "work")
    with pytest.raises(error, match=said):
        docs(write(project, manifest(section)), push=True)
    assert git(project, "branch", "--list", "gh-pages") == ""
