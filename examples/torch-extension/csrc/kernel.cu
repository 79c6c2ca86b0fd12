// Includes none of torch's headers, which nvcc would parse again for each architecture.
#include "kernel.h"

namespace {

constexpr unsigned kThreads = 256;

__global__ void axpy_kernel(float a, const float *x, float *y, int64_t count) {
  int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}

}  // namespace

cudaError_t launch_axpy(float a, const float *x, float *y, int64_t count, cudaStream_t stream) {
  if (count == 0) return cudaSuccess;
  unsigned blocks = (count + kThreads - 1) / kThreads;
  axpy_kernel<<<blocks, kThreads, 0, stream>>>(a, x, y, count);
  return cudaGetLastError();
}
