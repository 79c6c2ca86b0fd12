#pragma once

#include <cstdint>

#include <cuda_runtime_api.h>

// y += a * x, on arrays in device memory.
cudaError_t launch_axpy(float a, const float *x, float *y, int64_t count, cudaStream_t stream);
