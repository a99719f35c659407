#pragma once

extern "C" {

const char* linear_version();

// The dot product of two vectors of `count` numbers.
double linear_dot(const double* a, const double* b, int count);

// The sum of |a[i] * b[i]| on the GPU. Returns 0, or -1 where there is no GPU, cuBLAS or CUDA in this build.
int linear_gpu_absolute_dot(const double* a, const double* b, int count, double* result);

// The major version of the cuBLAS that was opened, or 0 if there is none.
int linear_cublas_major();
}
