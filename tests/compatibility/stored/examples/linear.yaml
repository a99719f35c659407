# A CMake library, and an extension that setuptools builds against it. One package name has CUDA on x86-64 Linux
# and does without it elsewhere:
#   provisor build examples/linear --wheel
format: 1
project:
  name: linear
  version: {file: python/linear/version.py, pattern: '__version__ = "(.+)"'}
cmake:
  defines: {LINEAR_VERSION: {fill: "{version}"}}
native:
  openblas: openblas=0.3
providers:
  cuda:
    defines:
      LINEAR_WITH_CUDA: true
      LINEAR_ARCH_LIST: {fill: "{architectures:dotted}"}
    architectures: [80, 90+ptx]
    components: [cublas]  # cudart is linked statically.
    opens: ["libcublas.so.{cuda_major}"]
flavors:
  default: {wheel-name: linear}
platforms: [linux-x86_64, linux-aarch64, macos-arm64]
toolchain: {portable: true}
wheel:
  backend:
    source: python
    env: {LINEAR_ROOT: {fill: "{stage}"}}
repair:
  bundled: {linux-*: ["libopenblas*"]}
overrides:
  - when: {platform: linux-x86_64}
    flavors: {default: {providers: [cuda], cuda: [13.0]}}
  - when: {platform: macos-*}
    native: {openblas: null}
    cmake: {defines: {BLA_VENDOR: Apple}}
    toolchain: {macos: 14.0}
