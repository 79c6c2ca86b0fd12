#include <torch/extension.h>

torch::Tensor differences(torch::Tensor input);
torch::Tensor leaky(torch::Tensor input, double slope);
torch::Tensor row_sums(torch::Tensor input);
torch::Tensor transposed(torch::Tensor input);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("differences", &differences);
  module.def("leaky", &leaky);
  module.def("row_sums", &row_sums);
  module.def("transposed", &transposed);
}
