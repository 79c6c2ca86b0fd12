#include "distinct.cuh"

template long count_distinct(char*, long);
