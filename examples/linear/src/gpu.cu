// cuBLAS is opened on first use, so that the library loads on a machine without it.
#include <cublas_v2.h>
#include <dlfcn.h>

#include <algorithm>

#include "linear.h"

#define TEXT_(value) #value
#define TEXT(value) TEXT_(value)
#define CUBLAS(name) reinterpret_cast<decltype(&name)>(cublas() ? dlsym(cublas(), #name) : nullptr)

static void* cublas() {
  static void* library = dlopen("libcublas.so." TEXT(CUBLAS_VER_MAJOR), RTLD_LAZY);
  return library;
}

__global__ void multiply(double* a, const double* b, int count) {
  int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < count) a[index] *= b[index];
}

int linear_cublas_major() {
  int major = 0;
  auto property = CUBLAS(cublasGetProperty);
  return property && property(MAJOR_VERSION, &major) == CUBLAS_STATUS_SUCCESS ? major : 0;
}

int linear_gpu_absolute_dot(const double* a, const double* b, int count, double* result) {
  double* memory = nullptr;
  cublasHandle_t handle;
  if (!cublas() || cudaMallocManaged(&memory, 2 * count * sizeof(double)) != cudaSuccess) return -1;
  bool ok = CUBLAS(cublasCreate_v2)(&handle) == CUBLAS_STATUS_SUCCESS;
  if (ok) {
    std::copy(b, b + count, std::copy(a, a + count, memory));
    multiply<<<(count + 255) / 256, 256>>>(memory, memory + count, count);
    ok = CUBLAS(cublasDasum_v2)(handle, count, memory, 1, result) == CUBLAS_STATUS_SUCCESS;
    CUBLAS(cublasDestroy_v2)(handle);
  }
  cudaFree(memory);
  return ok ? 0 : -1;
}
