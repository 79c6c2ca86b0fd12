#include "distinct.cuh"

template long count_distinct(double*, long);
