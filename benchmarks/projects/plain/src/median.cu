#include <thrust/device_vector.h>
#include <thrust/sort.h>

#include "statistics.h"

double median(const Numbers& numbers) {
  thrust::device_vector<float> values(numbers.begin(), numbers.end());
  thrust::sort(values.begin(), values.end());
  return values[values.size() / 2];
}
