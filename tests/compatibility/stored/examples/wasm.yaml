# tinyrt's core for WebAssembly, as an SDK archive. Emscripten comes from conda-forge.
#   provisor build examples/tinyrt --manifest examples/wasm/provisor.yaml --platform wasm32-emscripten --sdk
format: 1
project: {name: tinyrt, version: {file: VERSION_NUMBER}}
platforms: [wasm32-emscripten]
custom-platforms:
  wasm32-emscripten:
    packages: [emscripten=3.1.58]  # conda-forge's 4.0.9 comes with a binaryen that is too old for it.
    toolchain-file: lib/emscripten-*/cmake/Modules/Platform/Emscripten.cmake
    defines:
      CMAKE_CXX_FLAGS: -fwasm-exceptions  # The core reports a bad model by an exception.
      TINYRT_BUILD_PYTHON: false
      TINYRT_BUILD_TESTS: true
sdk: {}
