"""`python noxfile.py` sets itself up, then lints, type-checks and tests. `python noxfile.py -l` lists the rest."""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    launcher = runpy.run_path(str(Path(__file__).with_name("build.py")))
    launcher["run_in_own_environment"]("nox", ["nox>=2025.2.9", "uv>=0.8"], __file__)

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
PYPROJECT = nox.project.load_toml(Path(__file__).with_name("pyproject.toml"))


def install(session: nox.Session, group: str) -> None:
    session.install("--editable", ".", *nox.project.dependency_groups(PYPROJECT, group))


@nox.session
def lint(session: nox.Session) -> None:
    """Style, types and layers."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Every test but the slow ones. Arguments after -- go to pytest."""
    install(session, "test")
    session.run("pytest", *(session.posargs or ["--numprocesses", "auto", "--maxprocesses", "4", "--dist", "loadfile"]))


@nox.session(default=False)
def lightgbm(session: nox.Session) -> None:
    """Builds LightGBM from its source distribution: a CPU wheel, a NuGet package and a CUDA wheel."""
    install(session, "test")
    session.run("pytest", "-m", "slow", "tests/end_to_end/test_real_projects.py", *session.posargs)


@nox.session(default=False)
def nvidia(session: nox.Session) -> None:
    """Builds with CUDA 12.9 and with cuDNN, which are large downloads."""
    install(session, "test")
    session.run("pytest", "-m", "slow", "tests/end_to_end/test_nvidia.py", *session.posargs)


@nox.session(default=False)
def pipelines(session: nox.Session) -> None:
    """Runs tinyrt's generated pipelines: under act, under gitlab-ci-local, and Azure's script steps in order."""
    install(session, "test")
    session.run("pytest", "-m", "slow", "tests/end_to_end/test_pipelines.py", *session.posargs)


@nox.session(default=False)
def corpus(session: nox.Session) -> None:
    """Validates about a hundred public wheels (1.7 GB), and holds the readers against independent tools."""
    install(session, "test")
    session.run("pytest", "-m", "slow", "-k", "corpus", *session.posargs)


@nox.session(default=False)
def fuzz(session: nox.Session) -> None:
    """Fuzzes the readers for longer than the tests do."""
    install(session, "test")
    session.run("pytest", "-m", "slow", "-k", "fuzz", *session.posargs)


@nox.session(default=False)
def memory(session: nox.Session) -> None:
    """Measures the validator's peak memory on a wheel that holds a 1 GB library."""
    session.install("--editable", ".")
    session.run("python", "benchmarks/memory.py")


@nox.session(default=False)
def reference(session: nox.Session) -> None:
    """Writes the manual's generated pages again."""
    session.install("--editable", ".")
    session.run("python", "docs/generate.py")


if __name__ == "__main__":
    sys.argv[1:1] = ["--noxfile", __file__]
    nox.main()
