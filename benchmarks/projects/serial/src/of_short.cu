#include "distinct.cuh"

template long count_distinct(short*, long);
