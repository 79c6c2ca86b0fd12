#include <thrust/copy.h>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>

#include "statistics.h"

struct IsPositive {
  __device__ bool operator()(float value) const { return value > 0; }
};

double sum_of_positive(const Numbers& numbers) {
  thrust::device_vector<float> values(numbers.begin(), numbers.end()), kept(numbers.size());
  auto end = thrust::copy_if(values.begin(), values.end(), kept.begin(), IsPositive());
  return thrust::reduce(kept.begin(), end, 0.0);
}
