# cmake -S examples/export -B DIR -DEXPORTED=<the folder that `ckgen export` wrote>
cmake_minimum_required(VERSION 3.16)
project(example LANGUAGES CXX)

set(EXPORTED "" CACHE PATH "The folder that ckgen export wrote")
add_subdirectory("${EXPORTED}" exported)

add_executable(example main.cpp)
target_compile_features(example PRIVATE cxx_std_17)
target_link_libraries(example PRIVATE ckgen)
