#include "layered_core.h"

#include <cuda_runtime.h>

namespace {

constexpr unsigned kThreads = 256;

__global__ void axpy_kernel(float a, const float *x, float *y, size_t count) {
  size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) y[i] += a * x[i];
}

struct DeviceArray {
  float *data = nullptr;
  ~DeviceArray() { cudaFree(data); }

  cudaError_t fill(const float *source, size_t bytes) {
    if (cudaError_t error = cudaMalloc(&data, bytes)) return error;
    return cudaMemcpy(data, source, bytes, cudaMemcpyHostToDevice);
  }
};

cudaError_t axpy_on_gpu(float a, const float *x, float *y, size_t count) {
  size_t bytes = count * sizeof(float);
  DeviceArray device_x, device_y;
  if (cudaError_t error = device_x.fill(x, bytes)) return error;
  if (cudaError_t error = device_y.fill(y, bytes)) return error;
  unsigned blocks = (count + kThreads - 1) / kThreads;
  axpy_kernel<<<blocks, kThreads>>>(a, device_x.data, device_y.data, count);
  // A GPU for which the library holds no code shows here, and nowhere else.
  if (cudaError_t error = cudaGetLastError()) return error;
  return cudaMemcpy(y, device_y.data, bytes, cudaMemcpyDeviceToHost);
}

}  // namespace

int layered_gpu_count(void) {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

const char *layered_axpy(float a, const float *x, float *y, size_t count, int on_gpu) {
  if (on_gpu && count > 0) {
    cudaError_t error = axpy_on_gpu(a, x, y, count);
    return error == cudaSuccess ? nullptr : cudaGetErrorString(error);
  }
  for (size_t i = 0; i < count; ++i) y[i] += a * x[i];
  return nullptr;
}
