"""Builds of one checkout wait for each other only if they link into it."""

import subprocess
import sys

from kit import linux_only, provisor, small_project
from provisor.support.events import Reporter
from provisor.support.locks import cache_entry, locked

CMAKE = """
    add_library(mock SHARED EXCLUDE_FROM_ALL demo.c)
    set_target_properties(mock PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_SOURCE_DIR}/bin VERSION 1.2)
    add_custom_target(check DEPENDS mock)
"""


@linux_only
def test_only_a_target_that_is_built_takes_the_lock(tmp_path):
    project = small_project(tmp_path, cmake=CMAKE)
    command = [sys.executable, "-m", "provisor", "build", project, "--target", "check"]
    with locked(cache_entry("sources", str(project.resolve())), Reporter()):
        provisor("build", project, timeout=300)
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        has_waited = any("Waiting for another build" in line for line in process.stdout)
    process.communicate()
    assert (has_waited, process.returncode) == (True, 0)
    assert (project / "bin/libmock.so").exists()
