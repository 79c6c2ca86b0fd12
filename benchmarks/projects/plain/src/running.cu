#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/scan.h>

#include "statistics.h"

double largest_running_sum(const Numbers& numbers) {
  thrust::device_vector<float> values(numbers.begin(), numbers.end());
  thrust::inclusive_scan(values.begin(), values.end(), values.begin());
  return *thrust::max_element(values.begin(), values.end());
}
