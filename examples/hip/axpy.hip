#include <hip/hip_runtime.h>

__global__ void axpy_kernel(float a, const float* x, float* y, size_t count) {
  size_t index = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (index < count) y[index] += a * x[index];
}

// Returns an error's text, or nothing.
const char* axpy(float a, const float* x, float* y, size_t count) {
  size_t size = count * sizeof(float);
  float* both = nullptr;
  hipError_t error = hipMalloc(&both, 2 * size);
  if (!error) error = hipMemcpy(both, x, size, hipMemcpyHostToDevice);
  if (!error) error = hipMemcpy(both + count, y, size, hipMemcpyHostToDevice);
  if (!error) {
    axpy_kernel<<<count / 256 + 1, 256>>>(a, both, both + count, count);
    error = hipGetLastError();
  }
  if (!error) error = hipMemcpy(y, both + count, size, hipMemcpyDeviceToHost);
  (void)hipFree(both);
  return error ? hipGetErrorName(error) : nullptr;
}
