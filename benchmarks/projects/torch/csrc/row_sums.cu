#include <torch/extension.h>

template <typename T>
__global__ void row_sums_kernel(const T* input, T* output, int64_t count, int64_t width) {
  int64_t index = blockIdx.x * int64_t(blockDim.x) + threadIdx.x;
  if (index >= count) return;
  for (int64_t column = 0; column < width; ++column) output[index] += input[index * width + column];
}

torch::Tensor row_sums(torch::Tensor input) {
  TORCH_CHECK(input.is_cuda() && input.is_contiguous(), "expected a contiguous CUDA tensor");
  TORCH_CHECK(input.dim() == 2, "expected a matrix");
  auto output = torch::zeros({input.size(0)}, input.options());
  AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "row_sums", [&] {
    row_sums_kernel<<<output.numel() / 256 + 1, 256>>>(
        input.data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), output.numel(), input.size(1));
  });
  return output;
}
