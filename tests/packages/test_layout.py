"""Moving files, naming the SDK archive, the texts of `wheel.generate` and the managed package's properties."""

import zipfile

import pytest

from kit import linux_only, only, provisor, small_project, write
from provisor import Selection, plan
from provisor.manifest.loader import load_manifest
from provisor.packages.layout import arrange_files, join_files
from provisor.planning.artifacts import identify, match_artifacts
from provisor.support.errors import UsageError
from provisor.support.events import Reporter

HEAD = "format: 1\nproject: {name: demo, version: 1.2.0}\n"
GPU = "flavors: {gpu: {providers: [cuda], cuda: [12.9]}}\nplatforms: [linux-x86_64]\n"


def arrange(folder, section):
    names = ("include/a/x.h", "include/b/x.h", "include/a/deep/y.h", "lib/core.so", "etc/.netrc")
    write(folder, {"provisor.yaml": f"{HEAD}sdk: {section}", **{name: name for name in names}})
    files = arrange_files({name: folder / name for name in names}, "sdk", load_manifest(folder).sdk, Reporter())
    return {new: old for new, path in files.items() if new != (old := path.read_text())}


@pytest.mark.parametrize(
    ("section", "moved"),
    [
        ("{move: {include/a: inc}}", {"inc/x.h": "include/a/x.h", "inc/deep/y.h": "include/a/deep/y.h"}),
        ("{move: {'include/a/**': inc/}}", {"inc/x.h": "include/a/x.h", "inc/y.h": "include/a/deep/y.h"}),
        ("{move: {'lib/*': a/, lib/core.so: b.so}}", {"b.so": "lib/core.so"}),
        ("{move: {'lib/*': .}}", {"core.so": "lib/core.so"}),
        ("{move: {'**/x.h': old/}, exclude: [old/]}", {}),
        ("{move: {etc/.netrc: login}}", {}),
        ("{move: {etc/.netrc: login}, require: [login]}", {"login": "etc/.netrc"}),
    ],
)
def test_rules_move_files(tmp_path, section, moved):
    assert arrange(tmp_path, section) == moved


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("'**/x.h': inc/", "include/a/x.h and include/b/x.h would both be packed as inc/x.h"),
        ("lib/core.so: include/a/x.h", "would both be packed as include/a/x.h"),
        ("lib/core.so: include", "both a file and the folder"),
        ("lib/cor.so: x", 'matches no file. Did you mean "lib/core.so"'),
        ("lib/core.so: ../x", "leads outside the package"),
        ("lib/core.so: '{project}/x'", "depends on the machine"),
    ],
)
def test_a_wrong_rule_is_an_error(tmp_path, rules, message):
    with pytest.raises(UsageError, match=message):
        arrange(tmp_path, f"{{move: {{{rules}}}}}")


def test_two_sources_may_share_a_path_only_for_one_content(tmp_path):
    section = load_manifest(write(tmp_path, {"provisor.yaml": HEAD, "a": "1", "b": "1", "c": "2"})).sdk
    assert list(join_files(section, {"one": {"x": tmp_path / "a"}, "other": {"x": tmp_path / "b"}})) == ["x"]
    with pytest.raises(UsageError, match="one and other have different files for x"):
        join_files(section, {"one": {"x": tmp_path / "a"}, "other": {"x": tmp_path / "c"}})


def plan_of(folder, text):
    return plan(write(folder, {"provisor.yaml": HEAD + text}))


def test_a_named_archive_is_recognized(tmp_path):
    planned = plan_of(
        tmp_path,
        """
flavors: {cpu: {}, big: {}}
platforms: [linux-x86_64, windows-x86_64]
sdk: {name: "{name}-{rid}-{version}", format: tgz}
overrides:
  - {when: {flavor: big}, sdk: {name: "{name}-{rid}-big-{version}"}}
  - {when: {platform: windows-*}, sdk: {format: zip}}
""",
    ).artifacts
    for file, cell in (
        ("demo-linux-x64-1.2.0.tgz", "cpu-linux-x86_64"),
        ("demo-linux-x64-big-1.2.0.tgz", "big-linux-x86_64"),
        ("demo-win-x64-1.2.0.zip", "cpu-windows-x86_64"),
    ):
        (found,) = match_artifacts(planned, identify(file))
        assert (found.cell.id, found.api.file_name(found)) == (cell, file)
    assert [identify(file).kind for file in ("my-demo-1.2.0.tar.gz", "demo-1.2.0.tgz")] == ["sdist", "extra"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("demo-{rid}-{version}", "would both ship"),
        ("demo-{flavor}-{version}", "would not be recognized"),
        ("demo-{rid}", "must have {version}"),
        ("../demo-{version}", "not a file name"),
    ],
)
def test_an_archives_name_must_identify_it(tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        plan_of(tmp_path, f"flavors: {{cpu: {{}}, big: {{}}}}\nsdk: {{name: '{name}'}}")


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("cuda = '{cuda}'; major = {cuda_major}", "cuda = '12.9'; major = 12"),
        ("v = '{version}', {version:major}, '${version}'", "v = '1.2.0', 1, '$1.2.0'"),
        ("cuda = 1; a = f'{cuda}'", None),
        ("a = '{flavor}'.format(flavor=1)", None),
        ("a = '{cuda}'; b = a.format(**c); d = '{flavor}'.format_map(c)", None),
        ("flavor = 1; a = {flavor}", None),
        ("a = '{name} {platform} {other} {{cuda}} {project}', {1: {2}}", None),
    ],
)
def test_generated_text_keeps_pythons_own_braces(tmp_path, text, filled):
    (cell,) = plan_of(tmp_path, f'{GPU}wheel: {{generate: {{a.py: "{text}"}}}}').cells
    assert cell.settings.wheel.generate == {"a.py": filled or text}


def test_generated_text_has_what_defines_have(tmp_path):
    (cell,) = plan_of(tmp_path, GPU + "wheel: {generate: {a.py: {fill: '{name} {{name}} {platform}'}}}").cells
    assert cell.settings.wheel.generate == {"a.py": "demo {name} linux-x86_64"}
    with pytest.raises(UsageError, match="Move this to an override"):
        plan_of(tmp_path, "wheel: {generate: {a.py: '{cuda}'}}")


def test_a_template_that_the_cell_cannot_fill_is_kept(tmp_path):
    text = "MESSAGE = 'needs CUDA {cuda}, not {flag:x}'"
    (cell,) = plan_of(tmp_path, f'wheel: {{generate: {{a.py: "{text}"}}}}').cells
    kept = cell.settings.wheel.generate["a.py"]
    assert (kept, kept.unfilled) == (text, ("{cuda}", "{flag:x}"))
    with pytest.raises(UsageError, match="Move this to an override"):
        plan_of(tmp_path, """wheel: {generate: {a.py: "cuda = '{cuda}'"}}""")


@pytest.mark.parametrize(
    ("section", "value", "message"),
    [
        ("targets: {core: '{flag:to}'}", "/home", "leads outside the package"),
        ("targets: {core: '{flag:to}'}", "", "not a path"),
        ("build-files: {a: '{flag:to}'}", "../../../..", "not inside the build tree"),
        ("build-files: {a: '{flag:to}'}", "./", "not inside the build tree"),
        ("build-files: {'{flag:to}/a': a}", "..", "leads outside the package"),
        ("build-files: {'{flag:to}': b, a: a}", "a", 'two keys become "a"'),
        ("move: {a: '{flag:to}/'}", "..", "leads outside the package"),
        ("name: 'a{flag:to}-{rid}-{version}'", "/../b", "not a file name"),
    ],
)
def test_a_flags_value_cannot_lead_a_path_out_of_its_folder(tmp_path, section, value, message):
    write(tmp_path, {"provisor.yaml": f"{HEAD}flags: {{to: {{value: DIR}}}}\nsdk: {{{section}}}"})
    with pytest.raises(UsageError, match=message):
        plan(tmp_path, selection=Selection(flags={"to": value}))


def test_a_wrong_placeholder_in_a_steps_command_has_its_line(tmp_path):
    assert (
        "provisor.yaml:3:"
        in provisor(
            "plan", write(tmp_path, {"provisor.yaml": HEAD + "steps: {a: {command: 'x {flag:z}', outputs: o}}"}), code=2
        ).stderr
    )


def test_an_sdist_may_be_named_after_a_platform():
    assert identify("tools_linux_arm-1.0.0.tar.gz").kind == "sdist"


@linux_only
def test_msbuild_gets_each_property_as_it_was_written(tmp_path, dotnet):
    text = ' a;b,c %3B $(X) @(Y) "q" \\ *'
    manifest = f"""
        nuget:
          managed:
            project: Demo.csproj
            properties: {{Text: '{text}', Items: [a, "b;c"], Mobile: false, Flavor: {{fill: "{{flavor}}"}}}}
    """
    csproj = """
        <Project>
          <ItemGroup><Item Include="$(Items)" /></ItemGroup>
          <Target Name="Restore" />
          <Target Name="Pack">
            <WriteLinesToFile File="seen.txt" Lines="[$(Text)];@(Item);$(Mobile);$(Flavor)" />
            <Copy SourceFiles="made.nupkg" DestinationFolder="$(PackageOutputPath)" />
          </Target>
        </Project>
    """
    project = small_project(tmp_path, manifest, files={"Demo.csproj": csproj})
    with zipfile.ZipFile(project / "made.nupkg", "w") as archive:
        archive.writestr("a.nuspec", "<package><metadata><id>a</id><version>1.0.0</version></metadata></package>")
        archive.writestr("content/a.txt", "")
    provisor("build", project, "--nuget", env=dotnet)
    assert (project / "seen.txt").read_text().splitlines() == [f"[{text}]", "a", "b;c", "false", "cpu"]
    assert only(project / "dist", "*.Managed.*")
