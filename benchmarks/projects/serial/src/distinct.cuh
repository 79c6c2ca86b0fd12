#include <thrust/execution_policy.h>
#include <thrust/sort.h>
#include <thrust/unique.h>

template <typename T>
long count_distinct(T* values, long count) {
  thrust::sort(thrust::device, values, values + count);
  return thrust::unique(thrust::device, values, values + count) - values;
}
