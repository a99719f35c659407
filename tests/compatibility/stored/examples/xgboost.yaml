# The whole PyPI release of XGBoost 3.4.1, from its unmodified source distribution:
#   provisor plan xgboost-3.4.1 --manifest examples/xgboost/provisor.yaml
#   provisor build xgboost-3.4.1 --manifest examples/xgboost/provisor.yaml --wheel --flavor cpu
format: 1
toolchain: {portable: true}
providers:
  cuda:  # Compiled into the one library, so it adds no plugin.
    defines: {USE_CUDA: true, HIDE_CXX_SYMBOLS: true}
    architectures: [75, 80, 90, 100, 120+ptx]
    components: [nccl]  # cudart is linked statically.
flavors:
  default:
    providers: [cuda]
    cuda: [13.0, 12.9]
    wheel-name: xgboost  # CUDA 12 ships as xgboost-cu12, and CUDA 13 under the bare name.
    by-cuda: {13: {wheel-name: xgboost}}
    dependencies: [numpy, scipy, "nvidia-nccl-cu{cuda_major}; platform_system == 'Linux'"]
  cpu:
    wheel-name: xgboost-cpu
    readme: README.cpu.rst
    platforms: [linux-*, windows-*]
  cu13:
    alias: {flavor: default, cuda: 13}
    readme: README.stub.rst
platforms: [linux-x86_64, linux-aarch64, windows-x86_64, windows-arm64, macos-x86_64, macos-arm64]
wheel:
  abi: none
  components: [XGBoostPython]
  require: [xgboost/lib/*xgboost.*]
repair:
  bundled: {linux-*: [gomp]}
  external: {macos-*: [omp], windows-*: [vcomp, msvcp]}  # A second OpenMP in one process crashes on macOS.
overrides:
  - when: {platform: linux-*}
    providers:
      cuda:
        defines: {USE_NCCL: true, USE_DLOPEN_NCCL: true}
        opens: [libnccl.so.2]
  - when: {platform: windows-x86_64}
    flavors: {default: {cuda: [13.0]}}
  - when: {platform: [macos-*, windows-arm64]}
    flavors: {default: {providers: []}}
  - when: {platform: macos-x86_64}
    toolchain: {macos: 10.15}
  - when: {platform: macos-arm64}
    toolchain: {macos: 12.0}
  - when: {pipeline: pull-request}
    providers: {cuda: {architectures: [75+ptx]}}
