#include <Python.h>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

#ifdef WITH_CUDA
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

#include "kernel.h"
#endif

namespace {

// A dense copy of y, to which a * x is then added.
at::Tensor start_result(const at::Tensor &x, const at::Tensor &y) {
  TORCH_CHECK(x.sizes() == y.sizes(), "x and y differ in shape");
  TORCH_CHECK(x.device() == y.device(), "x and y are on different devices");
  TORCH_CHECK(x.scalar_type() == at::kFloat && y.scalar_type() == at::kFloat, "use float32");
  return y.clone(at::MemoryFormat::Contiguous);
}

at::Tensor axpy_cpu(double a, const at::Tensor &x, const at::Tensor &y) {
  at::Tensor result = start_result(x, y), dense = x.contiguous();
  const float *in = dense.data_ptr<float>();
  float *out = result.data_ptr<float>();
  for (int64_t i = 0; i < result.numel(); ++i) out[i] += static_cast<float>(a) * in[i];
  return result;
}

#ifdef WITH_CUDA
at::Tensor axpy_cuda(double a, const at::Tensor &x, const at::Tensor &y) {
  at::Tensor result = start_result(x, y), dense = x.contiguous();
  c10::cuda::CUDAGuard guard(x.device());
  cudaError_t error = launch_axpy(a, dense.data_ptr<float>(), result.data_ptr<float>(),
                                  result.numel(), c10::cuda::getCurrentCUDAStream());
  TORCH_CHECK(error == cudaSuccess, cudaGetErrorString(error));
  return result;
}
#endif

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};

}  // namespace

TORCH_LIBRARY(axpy_ops, library) {
  library.def("axpy(float a, Tensor x, Tensor y) -> Tensor");
  library.impl("axpy", c10::DispatchKey::CPU, &axpy_cpu);
#ifdef WITH_CUDA
  library.impl("axpy", c10::DispatchKey::CUDA, &axpy_cuda);
#endif
}

// The module is empty: importing it is what registers the operator.
PyMODINIT_FUNC PyInit__C() { return PyModuleDef_Init(&definition); }
