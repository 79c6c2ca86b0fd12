#include <thrust/device_vector.h>
#include <thrust/extrema.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/reduce.h>
#include <thrust/sort.h>

#include "statistics.h"

double fullest_bin(const Numbers& numbers) {
  std::vector<int> whole(numbers.begin(), numbers.end());
  thrust::device_vector<int> values(whole.begin(), whole.end());
  thrust::device_vector<int> bins(values.size()), counts(values.size());
  thrust::sort(values.begin(), values.end());
  auto ends = thrust::reduce_by_key(values.begin(), values.end(), thrust::make_constant_iterator(1),
                                    bins.begin(), counts.begin());
  return bins[thrust::max_element(counts.begin(), ends.second) - counts.begin()];
}
