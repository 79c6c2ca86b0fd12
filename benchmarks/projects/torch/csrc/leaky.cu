#include <torch/extension.h>

template <typename T>
__global__ void leaky_kernel(const T* input, T* output, int64_t count, double slope) {
  int64_t index = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (index >= count) return;
  output[index] = input[index] > 0 ? input[index] : input[index] * slope;
}

torch::Tensor leaky(torch::Tensor input, double slope) {
  TORCH_CHECK(input.is_cuda() && input.is_contiguous(), "expected a contiguous CUDA tensor");
  auto output = torch::empty_like(input);
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "leaky", [&] {
    leaky_kernel<<<output.numel() / 256 + 1, 256>>>(
        input.data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), output.numel(), slope);
  });
  return output;
}

int version() { return BENCH_VERSION; }
