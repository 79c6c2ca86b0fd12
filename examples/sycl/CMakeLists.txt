cmake_minimum_required(VERSION 3.21)
project(sycl_axpy LANGUAGES CXX)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# The kernel does not include Python.h, so one compile serves every Python.
add_library(kernels OBJECT axpy.cpp)
set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(kernels PRIVATE -fsycl)

Python_add_library(sycl_axpy MODULE WITH_SOABI module.cpp)
target_link_libraries(sycl_axpy PRIVATE kernels)
target_link_options(sycl_axpy PRIVATE -fsycl)
install(TARGETS sycl_axpy DESTINATION .)
