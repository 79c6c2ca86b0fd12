cmake_minimum_required(VERSION 3.24)
project(bench_plain LANGUAGES CXX CUDA)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

add_library(kernels STATIC src/compact.cu src/histogram.cu src/median.cu src/running.cu)
set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)

Python_add_library(_native MODULE WITH_SOABI src/module.cpp)
target_link_libraries(_native PRIVATE kernels)
install(TARGETS _native DESTINATION bench_plain)
