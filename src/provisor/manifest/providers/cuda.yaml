description: NVIDIA GPUs, through CUDA
platforms: [linux-*, windows-x86_64]
toolkit: cuda
# Every toolkit from 11.8 to 13 compiles these, and the PTX covers later GPUs.
architectures: [75, 80, 90+ptx]
components: [cudart]
sdks:
  cudnn:
    required: false
    libraries: [cudnn]
    url: https://developer.nvidia.com/cudnn
    define: cuDNN_ROOT
    env: [CUDNN_PATH]
    locations: [/usr/local/cudnn*, /opt/cudnn*, "C:/Program Files/NVIDIA/CUDNN/v*"]
    wheels: ["nvidia-cudnn-cu{cuda_major}"]
    runtime:
      cudnn: "nvidia-cudnn-cu{cuda_major}=={sdk_major}.*"
