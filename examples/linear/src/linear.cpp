#include "linear.h"

#ifdef __APPLE__
#include <Accelerate/Accelerate.h>
#else
#include <cblas.h>
#endif

const char* linear_version() { return LINEAR_VERSION; }

double linear_dot(const double* a, const double* b, int count) { return cblas_ddot(count, a, 1, b, 1); }

#ifndef LINEAR_WITH_CUDA
int linear_gpu_absolute_dot(const double*, const double*, int, double*) { return -1; }
int linear_cublas_major() { return 0; }
#endif
