#include "distinct.cuh"

template long count_distinct(float*, long);
