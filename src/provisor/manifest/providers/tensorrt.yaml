description: NVIDIA GPUs, through TensorRT
requires: [cuda]
sdks:
  tensorrt:
    # The full library can build engines; the other two only run them.
    libraries: [nvinfer, nvinfer_lean, nvinfer_dispatch]
    url: https://developer.nvidia.com/tensorrt/download
    define: TensorRT_ROOT
    env: [TRT_ROOT]
    locations: [/usr/local/TensorRT*, /opt/TensorRT*, /opt/tensorrt, "C:/Program Files/TensorRT*", "C:/TensorRT*"]
    # The smallest of the three, at 1 MB. PyPI has no wheel of the full library.
    wheels: ["tensorrt-dispatch-cu{cuda_major}-libs"]
    runtime:
      nvinfer: "tensorrt-cu{cuda_major}-libs=={sdk_major}.*"
      nvinfer_lean: "tensorrt-lean-cu{cuda_major}-libs=={sdk_major}.*"
      nvinfer_dispatch: "tensorrt-dispatch-cu{cuda_major}-libs=={sdk_major}.*"
