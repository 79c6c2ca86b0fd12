#include "distinct.cuh"

template long count_distinct(long*, long);
