"""One name with different contents, packages' own identities, templates, and the line that decided each value."""

import re
import textwrap

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from kit import EXAMPLES, provisor, provisor_json, write
from provisor.manifest.loader import load_manifest
from provisor.planning.describe import describe_plan
from provisor.planning.matrix import plan_all, plan_one
from provisor.planning.model import Context, Selection
from provisor.support.errors import UsageError

CONTEXT = Context(host="linux-x86_64", version=Version("1.4.2rc1"))
UNEVEN = """
    providers:
      cuda: {components: [cublas, nccl], defines: {WITH_CUDA: true}, env: {MODE: gpu}}
      blas: {dependencies: [scipy-openblas32], defines: {WITH_BLAS: true}}
    env: {MODE: plain, OTHER: kept}
    flavors: {cpu: {}}
    platforms: [linux-x86_64, linux-aarch64, windows-x86_64, macos-arm64]
    overrides:
      - when: {platform: "*-x86_64"}
        flavors: {cpu: {providers: [cuda], cuda: [12.9]}}
      - when: {platform: linux-aarch64}
        flavors: {cpu: {providers: [blas]}}
        env: {OTHER: null}
      - when: {platform: macos-*}
        toolchain: {macos: 12}
      - when: {pipeline: pull-request}
        providers: {cuda: {architectures: [75]}}
"""


@pytest.fixture
def project(tmp_path):
    return lambda text: write(tmp_path / "demo", {"provisor.yaml": f"format: 1\n{textwrap.dedent(text).lstrip()}"})


@pytest.fixture
def planned(project):
    return lambda text, how=plan_all, **selection: how(load_manifest(project(text)), Selection(**selection), CONTEXT)


def wheels(plan):
    return {
        (item["name"], cell["platform"]): item
        for cell in describe_plan(plan)["cells"]
        for item in cell["artifacts"]
        if item["kind"] == "wheel"
    }


def test_overrides_change_providers_defines_environment_architectures_and_target(planned):
    x86, arm, windows, mac = planned(UNEVEN).cells
    assert {cell.wheel_name for cell in (x86, arm, windows, mac)} == {"demo"}
    assert (x86.id, list(x86.providers), x86.defines) == (
        "cpu-linux-x86_64-cuda12.9",
        ["cpu", "cuda"],
        {"WITH_CUDA": "ON"},
    )
    assert (arm.cuda, list(arm.providers), arm.defines) == (None, ["cpu", "blas"], {"WITH_BLAS": "ON"})
    assert (x86.env, arm.env) == ({"MODE": "gpu", "OTHER": "kept"}, {"MODE": "plain"})
    assert "-DCMAKE_OSX_DEPLOYMENT_TARGET=12.0" in mac.cmake_args
    assert list(map(str, planned(UNEVEN, pipeline="pull-request").cells[0].architectures)) == ["75"]


def test_a_provider_flag_finds_the_flavor_that_has_it_on_this_platform(planned):
    assert planned(UNEVEN, plan_one, providers=("cuda",)).cells[0].flavor == "cpu"
    assert planned(UNEVEN, plan_one, providers=("cuda",), platform="linux-aarch64").cells[0].flavor == "cuda"


def test_every_platforms_wheel_states_every_platforms_needs(planned):
    assert {tuple(item["requires"]) for item in wheels(planned(UNEVEN)).values()} == {
        ('scipy-openblas32; platform_system == "Linux" and platform_machine == "aarch64"',)
    }
    (alone,) = planned(UNEVEN, plan_one, platform="macos-arm64").cells
    platforms = [cell.platform for cell in planned(UNEVEN).cells]
    needed_on = {
        item.name: [platform.name for platform in platforms if item.marker.evaluate(platform.marker_values)]
        for item in map(Requirement, alone.marked["cuda"].values())
    }
    assert needed_on == {"nvidia-cublas-cu12": ["linux-x86_64", "windows-x86_64"], "nvidia-nccl-cu12": ["linux-x86_64"]}


def test_a_providers_library_stays_out_of_flavors_without_it(planned):
    found = wheels(
        planned("""
            project: {dependencies: [numpy, nvidia-ml-py, "nvidia-nccl-cu13; platform_system == 'Linux'", acme-rt]}
            providers:
              cuda: {components: [nccl], dependencies: [numpy]}
              npu: {libraries: [npu], sdks: {acme: {libraries: [acme], runtime: {acme: "acme-rt=={sdk_major}.*"}}}}
            flavors: {cpu: {}, gpu: {providers: [cuda]}, npu: {providers: [npu]}}
        """)
    )
    assert {name: [Requirement(text).name for text in item["requires"]] for (name, _), item in found.items()} == {
        "demo": ["numpy", "nvidia-ml-py"],
        "demo-gpu": ["numpy", "nvidia-ml-py", "nvidia-nccl-cu13"],
        "demo-npu": ["numpy", "nvidia-ml-py", "acme-rt"],
    }


def test_a_project_that_ships_no_such_provider_keeps_its_requirement(planned):
    (item,) = wheels(planned("project: {dependencies: [nvidia-cuda-runtime-cu12]}")).values()
    assert item["requires"] == ["nvidia-cuda-runtime-cu12"]


MAJORS = """
    project: {dependencies: [numpy]}
    flavors:
      cpu: {providers: [cuda], cuda: [13.0], readme: GPU.md}
      gpu:
        providers: [cuda]
        cuda: [12.4, 12.9, 13.0]
        dependencies: ["cupy-cuda{cuda_major}x"]
        by-cuda:
          12: {readme: OLD.md}
          12.9: {wheel-name: demo-twelve, nuget-id: Twelve, dependencies: []}
          13: {alias: cpu}
      old: {alias: {flavor: gpu, cuda: 12.4}, wheel-name: legacy}
    platforms: [linux-x86_64, linux-aarch64]
"""


def test_each_cuda_version_has_its_own_identity_or_is_an_alias(planned):
    plan = planned(MAJORS, platform="linux-x86_64")
    assert {name: item["requires"] for (name, _), item in wheels(plan).items()} == {
        "demo": ["numpy"],
        "demo-gpu-cu13": ["demo==1.4.2rc1"],
        "demo-gpu-cu124": ["cupy-cuda12x"],
        "legacy": ["demo-gpu-cu124==1.4.2rc1"],
        "demo-twelve": [],
    }
    assert [(cell.nuget_id, cell.readme) for cell in plan.cells] == [
        ("demo", "GPU.md"),
        ("demo.Gpu.Cuda124", "OLD.md"),
        ("Twelve", "OLD.md"),
    ]


def test_one_cell_packs_an_alias_unless_it_is_asked_for(planned):
    def aliases(**selection):
        return [alias.name for cell in planned(MAJORS, plan_one, **selection).cells for alias in cell.aliases]

    assert aliases() == ["demo-gpu-cu13"]
    assert aliases(platform="linux-aarch64") == aliases(wheel_name="demo") == []
    assert aliases(flavor="old", platform="linux-aarch64") == ["legacy"]
    with pytest.raises(UsageError, match="is an alias"):
        aliases(flavor="gpu", cuda="13")


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{architectures}", "80-real;90a-real;100-virtual;120"),
        ("{architectures:dotted}", "8.0;9.0a;10.0+PTX;12.0+PTX"),
        ("{architectures:plain:,}", "80,90a,100,120"),
        ("{architectures:dotted: }", "8.0 9.0a 10.0+PTX 12.0+PTX"),
        (
            "{architectures:gencode}",
            "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a "
            "-gencode=arch=compute_100,code=compute_100 -gencode=arch=compute_120,code=sm_120 "
            "-gencode=arch=compute_120,code=compute_120",
        ),
        (
            "{name} {version} {version:release} {version:major}.{version:minor}.{version:patch}",
            "demo 1.4.2rc1 1.4.2 1.4.2",
        ),
        ("{flavor} {platform} {cuda} cu{cuda_major}", "gpu linux-x86_64 12.9 cu12"),
        ("${version} $(x) {{version}} {a b}", "${version} $(x) {version} {a b}"),
        ("{root:cudnn}/{version:major}", "{root:cudnn}/1"),
    ],
)
def test_a_define_takes_values_of_the_plan(template, value, planned):
    (cell,) = planned(f"""
        cmake: {{defines: {{FILLED: {{fill: '{template}'}}, PLAIN: '{template}'}}}}
        providers: {{cuda: {{architectures: [80, 90a, 100-virtual, 120+ptx]}}}}
        flavors: {{gpu: {{providers: [cuda], cuda: 12.9}}}}
    """).cells
    assert cell.defines == {"FILLED": value, "PLAIN": template}


def test_plan_says_which_line_decided_each_value(project):
    folder = project(UNEVEN)
    lines = (folder / "provisor.yaml").read_text().splitlines()
    plan = provisor_json("plan", ".", "--why", "--pipeline", "pull-request", cwd=folder)

    def decided(cell, key):
        (row,) = (row for row in plan["cells"][cell]["why"] if row["key"] == key)
        _, line, column = row["where"][0].split(":")
        return row["value"], lines[int(line) - 1][int(column) - 1 :]

    assert decided(0, "providers") == (["cpu", "cuda"], "providers: [cuda], cuda: [12.9]}}")
    assert decided(0, "architectures") == (["75"], "architectures: [75]}}")
    assert decided(0, "env.MODE") == ("gpu", "MODE: gpu}}")
    assert decided(1, "env.OTHER") == (None, "OTHER: null}")
    assert decided(1, "defines.WITH_BLAS") == ("ON", "WITH_BLAS: true}}")
    assert decided(3, "deployment-target") == ("12.0", "12}")
    assert {"key": "providers", "value": ["cpu"], "where": ["default"]} in plan["cells"][3]["why"]
    text = provisor("plan", "--why", "with_blas", cwd=folder).stdout
    assert text.endswith("\ncpu-linux-aarch64\n  defines.WITH_BLAS = ON  (provisor.yaml:4:54)\n")
    assert "Did you mean" in provisor("plan", "--why", "architecturez", cwd=folder, code=2).stderr


def test_an_override_of_a_list_define_is_the_line_that_decided(project):
    folder = project("cmake: {defines: {A: [x]}}\noverrides:\n- when: {flavor: cpu}\n  cmake: {defines: {A: [y, z]}}")
    assert "defines.A = y;z  (provisor.yaml:5:21)" in provisor("plan", "--why", cwd=folder).stdout


GPU = "flavors: {gpu: {providers: [cuda], cuda: [12.9, 13.0]}}\n"


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("cmake: {defines: {A: {fill: '{versoin}'}}}", 2, 'Did you mean "version"'),
        ("cmake: {defines: {A: {fill: '{architectures:old}'}}}", 2, "{architectures:dotted}"),
        ("cmake: {defines: {A: {fill: '{architectures}'}}}", 2, "needs CUDA"),
        ("env: {A: {fill: '{stage}'}}", 2, "cannot be filled in here"),
        ("native: {zlib: zlib}\nenv: {A: {fill: '{root:zlb}'}}", 3, 'Did you mean "zlib"'),
        ("native: {a: {url: a.tar.gz}}", 2, "has no hash"),
        ("native: {a: {url: a.tar.gz, sha256: abc}}", 2, "is not a SHA-256"),
        ("native: {a: {}}", 2, "has no source"),
        ("native: {a: {conda: a, build: [make]}}", 2, "Remove `build`"),
        ("native: {a: {url: a.zip, build: ['make && make install']}}", 2, "no shell runs"),
        ("repair: {bundled: [gomp], external: [libgomp*]}", 2, "both bundled and external"),
        ("toolchain: {macos: sonoma}", 2, "not a version of macOS"),
        ("wheel: {backend: {source: python}}", 2, "no pyproject.toml or setup.py"),
        ("flavors: {a: {alias: b}}", 2, 'no flavor "b"'),
        ("flavors: {a: {alias: b}, b: {alias: a}}", 2, "is an alias too"),
        ("flavors: {cpu: {}, a: {alias: cpu, defines: {A: 1}}}", 2, "no use for `defines`"),
        ("flavors: {cpu: {}, a: {alias: cpu, wheel-name: Demo}}", 2, 'two packages would be "Demo"'),
        ("flavors: {cpu: {dependencies: ['a-cu{cuda_major}']}}", 2, "needs a CUDA version"),
        ("flavors: {a: {alias: gpu}, gpu: {providers: [cuda], cuda: [12.9, 13.0]}}", 2, "an alias represents only one"),
        (
            "flavors: {a: {alias: {flavor: gpu, cuda: 11}}, gpu: {providers: [cuda], cuda: 13.0}}",
            2,
            "not built for CUDA 11",
        ),
        ("flavors: {gpu: {providers: [cuda], cuda: 13.0, by-cuda: {12: {}}}}", 2, "not built for CUDA 12"),
        (f"{GPU}overrides: [{{when: {{cuda: 12}}, flavors: {{gpo: {{}}}}}}]", 3, 'Did you mean "gpu"'),
        (
            f"{GPU}overrides: [{{when: {{cuda: 12}}, flavors: {{gpu: {{cuda: 13.0}}}}}}]",
            3,
            "decides which packages exist",
        ),
        (
            f"{GPU}overrides: [{{when: {{cuda: 12}}, flavors: {{gpu: {{providers: []}}}}}}]",
            3,
            "cannot remove the toolkit",
        ),
    ],
)
def test_a_mistake_is_reported_with_its_line(text, line, message, planned):
    with pytest.raises(UsageError, match=re.escape(message)) as caught:
        planned(text)
    assert caught.value.where.line == line


def test_the_example_is_cuda_or_openblas_or_accelerate_by_platform():
    x86, arm, mac = provisor_json("plan", EXAMPLES / "linear")["cells"]
    assert "-DLINEAR_ARCH_LIST=8.0;9.0+PTX" in x86["cmake_args"]
    assert [(cell["cuda"], cell["native"]) for cell in (x86, arm, mac)] == [
        ("13.0", ["openblas"]),
        (None, ["openblas"]),
        (None, []),
    ]
    assert "-DBLA_VENDOR=Apple" in mac["cmake_args"]
