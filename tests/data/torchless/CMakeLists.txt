cmake_minimum_required(VERSION 3.21)
project(torchless C)
set(CMAKE_HIP_FLAGS "${CMAKE_HIP_FLAGS} -nogpuinc")  # HIP's headers take longer than all the rest
enable_language(HIP)
find_package(hip 6.0 REQUIRED)
find_package(hipblas REQUIRED)

add_library(cpu SHARED cpu.c)
target_compile_options(cpu PRIVATE -march=native)
target_compile_definitions(cpu PRIVATE ANSWER=${ANSWER})
add_library(gpu SHARED gpu.hip)
target_link_libraries(gpu PRIVATE cpu hip::host roc::hipblas)
set_target_properties(cpu gpu PROPERTIES VERSION 1.2.3 SOVERSION 1)

install(TARGETS cpu gpu LIBRARY DESTINATION lib)
install(TARGETS cpu gpu LIBRARY DESTINATION ${SKBUILD_PLATLIB_DIR}/torchless/lib)
