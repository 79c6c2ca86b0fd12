#include <string>
#include <sycl/sycl.hpp>

// Returns an error's text, or nothing.
const char* axpy(float a, const float* x, float* y, size_t count) {
  static thread_local std::string error;
  try {
    sycl::buffer<float> from(x, sycl::range(count)), to(y, sycl::range(count));
    sycl::queue().submit([&](sycl::handler& commands) {
      sycl::accessor xs(from, commands, sycl::read_only);
      sycl::accessor ys(to, commands);
      commands.parallel_for(count, [=](sycl::id<1> index) { ys[index] += a * xs[index]; });
    });
  } catch (const sycl::exception& problem) {
    return (error = problem.what()).c_str();
  }
  return nullptr;
}
