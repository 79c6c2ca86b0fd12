#pragma once
#include <vector>

using Numbers = std::vector<float>;

double fullest_bin(const Numbers& numbers);
double largest_running_sum(const Numbers& numbers);
double median(const Numbers& numbers);
double sum_of_positive(const Numbers& numbers);
