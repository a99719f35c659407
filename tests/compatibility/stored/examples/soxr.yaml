# Builds soxr 1.2.0 from its unmodified source distribution:
#   provisor build soxr-1.2.0 --manifest examples/soxr/provisor.yaml --wheel
# The metadata and nanobind come from its pyproject.toml, and the version from its PKG-INFO.
format: 1
wheel:
  packages: [src/soxr]
  require: [soxr/soxr_ext.*]
