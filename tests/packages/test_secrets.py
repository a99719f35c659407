"""No secret is packed, and the validator finds those in other packages. openssl makes the keys for each run."""

import json
import shutil
import tarfile

import pytest

from kit import commit, linux_only, members, only, provisor, run, small_project, write
from kit.packages import errors, found, nupkg, said, warnings, wheel

pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    for command in (
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=demo -keyout rsa -out certificate",
        "genpkey -algorithm ed25519 -out ed25519",
        "ecparam -name prime256v1 -genkey -out ec",
        "rsa -in rsa -traditional -aes128 -passout pass:made-up -out encrypted",
        "pkcs8 -topk8 -nocrypt -in rsa -outform DER -out pkcs8-der",
        "rsa -in rsa -traditional -outform DER -out rsa-der",
        "ec -in ec -outform DER -out ec-der",
        "pkcs12 -export -inkey rsa -in certificate -passout pass: -out pkcs12",
        "pkcs12 -export -nokeys -in certificate -passout pass: -out trust-store",
        "pkey -in rsa -pubout -out public",
        "pkey -in rsa -pubout -outform DER -out public-der",
        "x509 -in certificate -outform DER -out certificate-der",
    ):
        run("openssl", *command.split(), cwd=folder)
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("key", ["rsa", "ed25519", "ec", "encrypted", "pkcs8-der", "rsa-der", "ec-der", "pkcs12"])
def test_a_key_is_found_under_any_name(tmp_path, made, key):
    assert found(wheel(tmp_path, {"demo/data.bin": made[key]})) == errors("secret-file")


@pytest.mark.parametrize(
    "name", [".env", ".env.production", "tests/.env", ".PyPiRC", "_netrc", ".ssh/id_ed25519", ".aws/credentials"]
)
def test_a_secret_is_found_by_its_name_at_any_size(tmp_path, name):
    assert f"error: demo/{name} is a" in said("secret-file", wheel(tmp_path, {f"demo/{name}": "x"}))
    assert f"error: content/{name} is a" in said("secret-file", nupkg(tmp_path, {f"content/{name}": "x" * 100_000}))


def test_credentials_are_found_by_content(tmp_path, made):
    files = {
        "demo/account.json": json.dumps({"type": "service_account", "private_key": made["rsa"].decode()}),
        "demo/chain.pem": made["certificate"] + made["rsa"].replace(b"\n", b"\r\n"),
        "demo/.npmrc": "//registry.example/:_authToken=made-up-value",
        "demo/prod.env": "export DB_PASSWORD='made-up'",
        "demo/latest/contest.key": made["rsa"],
    }
    text = said("secret-file", wheel(tmp_path, files))
    assert [name for name in files if f"error: {name} is a" not in text] == []


def test_a_secret_inside_another_file_is_a_warning(tmp_path, made):
    assert found(wheel(tmp_path, {"demo/a.py": b'KEY = """\n' + made["rsa"] + b'"""'})) == warnings("secret-file")
    assert found(wheel(tmp_path, {"demo/a.toml": f"token = 'pypi-AgE{'madeup' * 20}'"})) == warnings("secret-file")


def test_what_only_looks_like_a_secret_is_not_reported(tmp_path, made):
    public = ("certificate", "certificate-der", "public", "public-der", "trust-store")
    for_tests = ("tests/a.key", "test_data/id_rsa", "SelfTest/a.py", "examples/tls/a.pem", "test-key.pem", "dummy.key")
    files = {
        **{f"{name}.key": made[name] for name in public},
        **dict.fromkeys(for_tests, made["rsa"]),
        **dict.fromkeys([".env.example", ".env.local.sample", ".pypirc.in", "example.env"], "TOKEN=fill-this-in"),
        "cacert.pem": made["certificate"] * 20,
        "id_rsa.pub": "ssh-rsa AAAA",
        ".npmrc": "//registry.example/:_authToken=${NPM_TOKEN}",
        "parser.py": 'START = "-----BEGIN OPENSSH PRIVATE KEY-----"',
        "format.txt": "-----BEGIN PRIVATE KEY-----\n...\n-----END PRIVATE KEY-----",
    }
    assert said("secret-file", wheel(tmp_path, {f"demo/{name}": text for name, text in files.items()})) == ""


def build_all(tmp_path, made, manifest):
    """Return the warnings, and the names of the files in each kind of package."""
    files = {"demo/.env": "A=1", "demo/.env.example": "", "include/server.pem": made["rsa"], "include/demo.h": ""}
    cmake = "install(DIRECTORY include DESTINATION .)\ninstall(FILES demo/.env DESTINATION ${SKBUILD_DATA_DIR})"
    project = small_project(tmp_path, manifest, cmake, files)
    commit(project)
    done = provisor("build", "--wheel", "--sdk", "--nuget", "--sdist", cwd=project)
    assert "secret-file" not in done.stdout + done.stderr
    dist = project / "dist"
    names = {"wheel": list(members(only(dist, "*.whl"))), "nuget": list(members(only(dist, "*.nupkg")))}
    for kind, pattern in {"sdk": "*linux*.tar.gz", "sdist": "demo-1.0.0.tar.gz"}.items():
        with tarfile.open(only(dist, pattern)) as archive:
            names[kind] = archive.getnames()
    wanted = (".env", ".env.example", "server.pem", "demo.h")
    return done.stderr, {
        kind: sorted(name for path in paths if (name := path.rpartition("/")[2]) in wanted)
        for kind, paths in names.items()
    }


@linux_only
def test_every_kind_leaves_secrets_out_and_says_so(tmp_path, made):
    text, names = build_all(tmp_path, made, "sdist: {include: [demo/, '*.pem']}")
    both = [".env.example", "demo.h"]
    assert names == {"wheel": both, "sdist": both, "sdk": ["demo.h"], "nuget": ["demo.h"]}
    assert text.count("server.pem is a private key, so it is left out") == 4
    assert text.count(".env is a file of credentials, so it is left out") == 3


@linux_only
def test_the_manifest_names_those_to_pack(tmp_path, made):
    manifest = """
        wheel: {abi: none, install-dir: demo, files: {demo/.env: demo/.env}, exclude: [server.pem, '*.data/']}
        sdk: {require: [include/server.pem]}
        nuget: {require: [server.pem]}
        sdist: {include: [demo/.env, server.pem]}
    """
    text, names = build_all(tmp_path, made, manifest)
    assert "left out" not in text
    assert names == {
        "wheel": [".env", ".env.example", "demo.h"],
        "sdist": [".env", ".env.example", "demo.h", "server.pem"],
        "sdk": ["demo.h", "server.pem"],
        "nuget": ["demo.h", "server.pem"],
    }
    assert "secret-file" not in provisor("validate", "dist", "--project", ".", cwd=tmp_path).stdout
    assert provisor("validate", "dist", cwd=tmp_path, code=1).stdout.count("error secret-file") == 4


@linux_only
def test_a_link_to_a_secret_is_left_out(tmp_path):
    project = small_project(tmp_path / "project")
    (project / "settings").symlink_to(write(tmp_path, {".pypirc": "[pypi]"}) / ".pypirc")
    assert "settings is a file of credentials" in provisor("build", "--sdist", cwd=project).stderr


def test_no_one_is_told_to_add_a_secret_to_git(tmp_path):
    commit(small_project(tmp_path))
    write(tmp_path, {".env": "TOKEN=made-up", "notes.txt": ""})
    assert "git does not track notes.txt, which" in provisor("build", tmp_path, "--sdist").stderr
