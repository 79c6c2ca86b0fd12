"""Statistics of a list of numbers, worked out on a GPU."""

from bench_plain._native import fullest_bin, largest_running_sum, median, sum_of_positive

__all__ = ["fullest_bin", "largest_running_sum", "median", "sum_of_positive"]
