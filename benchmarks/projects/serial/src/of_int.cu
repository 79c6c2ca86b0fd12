#include "distinct.cuh"

template long count_distinct(int*, long);
