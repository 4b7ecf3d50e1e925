# {{ mark }} for {{ target.name }}. Use add_subdirectory, and link the target `{{ prefix }}`.
cmake_minimum_required(VERSION 3.16)
project({{ prefix }} LANGUAGES C)

find_package(Threads REQUIRED)
{% if driver == "hip" %}
find_library(CKGEN_HIP_LIBRARY amdhip64 HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES lib)
if(NOT CKGEN_HIP_LIBRARY)
  message(FATAL_ERROR "libamdhip64 was not found; set ROCM_PATH or CKGEN_HIP_LIBRARY")
endif()
{% elif driver == "cuda" %}
# The driver itself, or else the toolkit's stub of it.
find_library(CKGEN_CUDA_LIBRARY NAMES libcuda.so.1 cuda
  HINTS ENV LD_LIBRARY_PATH ENV CUDA_PATH
  PATHS /usr/local/nvidia/lib64 /usr/lib/wsl/lib /usr/local/cuda
  PATH_SUFFIXES lib64/stubs)
if(NOT CKGEN_CUDA_LIBRARY)
  message(FATAL_ERROR "libcuda was not found; set CUDA_PATH or CKGEN_CUDA_LIBRARY")
endif()
{% endif %}

add_library({{ prefix }} {{ prefix }}.c)
set_target_properties({{ prefix }} PROPERTIES C_STANDARD 99 POSITION_INDEPENDENT_CODE ON)
target_include_directories({{ prefix }} PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
{% if driver == "hip" %}
# A ROCm from conda needs the C++ library that lies beside it.
get_filename_component(CKGEN_HIP_FOLDER "${CKGEN_HIP_LIBRARY}" DIRECTORY)
target_link_directories({{ prefix }} PUBLIC "${CKGEN_HIP_FOLDER}")
{% endif %}
target_link_libraries({{ prefix }} PUBLIC Threads::Threads {{ "${CMAKE_DL_LIBS}" if driver == "cpu" else '"${CKGEN_%s_LIBRARY}"' % driver.upper() }})
