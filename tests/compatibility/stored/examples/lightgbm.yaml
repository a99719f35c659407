# Builds LightGBM 4.7.0 from its unmodified source distribution:
#   provisor build lightgbm-4.7.0 --manifest examples/lightgbm/provisor.yaml --wheel --nuget
#   provisor build lightgbm-4.7.0 --manifest examples/lightgbm/provisor.yaml --wheel --use_cuda
format: 1
cmake:
  defines: {__BUILD_FOR_PYTHON: true}
  targets: [_lightgbm]
providers:
  cuda:  # Compiled into the one library, so it adds no plugin.
    defines: {USE_CUDA: true, BUILD_WITH_SHARED_NCCL: true}
    architectures: [80]  # It links its device code, which leaves machine code and no PTX.
    components: []  # cudart is linked statically.
    sdks:
      nccl:
        libraries: [nccl]
        define: NCCL_ROOT
        wheels: ["nvidia-nccl-cu{cuda_major}"]
flavors:
  cpu: {}
  cuda: {providers: [cuda], platforms: [linux-*]}
wheel:
  abi: none
  require: [lightgbm/lib/lib_lightgbm.*]
nuget:
  id: LightGBM
  libraries: [_lightgbm]
  headers: [include/LightGBM]
