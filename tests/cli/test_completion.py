"""The completion scripts in the real shells, set up as `provisor completion --help` says."""

import pytest

from kit import downloads, linux_only, run, write
from kit.terminal import on_a_terminal
from provisor.cli.examples import EXAMPLES

pytestmark = linux_only
SET_UP = {shell: line for shell in ("bash", "zsh", "fish") for line in EXAMPLES["provisor completion"] if shell in line}
COMPLETED = {
    "vali": "validate",
    "ci gen": "ci generate",
    "ci generate --system az": "ci generate --system azure",
    "build --use_tens": "build --use_tensorrt",
    "build --config RelW": "build --config RelWithDebInfo",
    "build --manifest oth": "build --manifest other.yaml",
    "explain exec-st": "explain exec-stack",
    "validate --strict oth": "validate --strict other.yaml",
}


@pytest.fixture(scope="module")
def shells():
    return downloads.from_conda_forge("zsh", "fish") / "bin"


@pytest.fixture
def home(tmp_path):
    return write(tmp_path, {"other.yaml": "", ".config/fish/completions/.keep": ""})


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_tab_completes(shell, shells, home):
    start = "autoload -U compinit; compinit -u -D" if shell == "zsh" else ""
    write(home, {f".{shell}rc": f'{start}\n{SET_UP[shell]}\nprovisor() {{ echo "ran <$*>"; }}\nPS1="ready: "\n'})
    program = [shells / "zsh", "--no-globalrcs"] if shell == "zsh" else ["bash", "--rcfile", home / ".bashrc"]
    with on_a_terminal(*program, "-i", env={"HOME": str(home), "ZDOTDIR": str(home)}, cwd=home) as screen:
        screen.wait_for("ready: ")
        for typed, whole in COMPLETED.items():
            screen.type(f"provisor {typed}\t\n")
            screen.wait_for(f"ran <{whole}>")


def test_fish_offers_the_same(shells, home):
    env = {"HOME": home, "XDG_CONFIG_HOME": home / ".config", "XDG_DATA_HOME": home / ".data"}
    asked = "; ".join(f"complete --do-complete 'provisor {typed}' | head -n 1" for typed in COMPLETED)
    offers = run(shells / "fish", "-c", f"{SET_UP['fish']}; {asked}", env=env, cwd=home).stdout.splitlines()
    assert [offer.partition("\t")[0] for offer in offers] == [whole.split()[-1] for whole in COMPLETED.values()]
