cmake_minimum_required(VERSION 3.21)
project(hip_axpy LANGUAGES CXX HIP)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

# The kernel does not include Python.h, so one compile serves every Python.
add_library(kernels STATIC axpy.hip)
set_target_properties(kernels PROPERTIES POSITION_INDEPENDENT_CODE ON)

Python_add_library(hip_axpy MODULE WITH_SOABI module.cpp)
target_link_libraries(hip_axpy PRIVATE kernels)
install(TARGETS hip_axpy DESTINATION .)
