cmake_minimum_required(VERSION 3.20)
project(layered_demo LANGUAGES CUDA)

add_library(layered_core SHARED core/axpy.cu)
set_target_properties(layered_core PROPERTIES CUDA_RUNTIME_LIBRARY Shared)

# The bindings compile against the installed wheel, so it carries the header too.
install(TARGETS layered_core LIBRARY DESTINATION layered_demo/lib)
install(FILES core/layered_core.h DESTINATION layered_demo/include)
