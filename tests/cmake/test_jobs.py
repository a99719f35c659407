"""Jobs that would idle become threads of nvcc."""

import pytest

from kit import linux_only, only, provisor, small_project, write
from provisor.toolkits.cuda.compiler import use_spare_threads

SOURCE = '{"command": "nvcc -O3 -x cu -c a.cu"}'


@pytest.mark.parametrize(
    ("commands", "jobs", "flags"),
    [
        (SOURCE, 4, "--threads 4"),
        (SOURCE * 3, 8, "--threads 2"),
        (SOURCE * 3, 4, None),
        ("", 8, None),
        (SOURCE.replace("-O3", "--threads 1"), 4, None),
    ],
)
def test_threads_never_exceed_the_jobs_or_overrule_the_user(commands, jobs, flags, tmp_path):
    path = write(tmp_path, {"commands.json": commands}) / "commands.json"
    assert use_spare_threads(path, jobs).get("NVCC_APPEND_FLAGS") == flags


@linux_only
def test_the_wheel_is_the_same_on_one_thread_and_on_many(cuda, tmp_path):
    manifest = "providers: {cuda: {architectures: [80, 90+ptx], components: []}}\nflavors: {gpu: {providers: [cuda]}}"
    kernel = "namespace { __global__ void add(int* a) { ++*a; } }\nvoid run(int* a) { add<<<1, 1>>>(a); }\n"
    cmake = "enable_language(CUDA)\ntarget_sources(demo PRIVATE add.cu)\n"
    cmake += "add_custom_command(TARGET demo POST_BUILD COMMAND printenv NVCC_APPEND_FLAGS || true)"
    project, wheels = small_project(tmp_path, manifest, cmake, {"add.cu": kernel}), set()
    for jobs in (1, 2):
        provisor("build", project, "--wheel", "--clean", "--build", "--jobs", jobs, env=cuda)
        wheels.add(only(project, "dist/*.whl").read_bytes())
        assert ("--threads 2" in only(project, "build/*/Release/build.log").read_text()) == (jobs == 2)
    assert len(wheels) == 1
