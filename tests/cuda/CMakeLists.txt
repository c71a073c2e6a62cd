# The bridge from HIP to CUDA, which build.sh builds. See docs/kernels.md#other-ways-to-run-the-kernels.
find_package(CUDAToolkit 12.8 QUIET)
if(NOT CUDAToolkit_FOUND OR RISER_SANITIZE)
  return()
endif()

# The driver compiles the PTX of sm_75 for any later card. A fused multiply-add would round
# differently from every other build. Warning 20199 is about clang's "#pragma nounroll".
list(TRANSFORM RISER_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
add_custom_command(OUTPUT kernels.o
  COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} -std=c++20 -arch=sm_75 -fmad=false --expt-relaxed-constexpr
          -Werror all-warnings -diag-suppress 20199 -Xcompiler -fPIC,-fvisibility=hidden
          -I${CMAKE_CURRENT_SOURCE_DIR}/include ${includes} -MD -MF kernels.d
          -c ${CMAKE_CURRENT_SOURCE_DIR}/kernels.cu -o ${CMAKE_CURRENT_BINARY_DIR}/kernels.o
  DEPENDS kernels.cu
  DEPFILE kernels.d
  COMMENT "Compiling the kernels with nvcc"
  VERBATIM)

add_library(cuda-bridge SHARED api.cpp gpu.cpp refusals.cpp kernels.o)
riser_only_for_full_tests(cuda-bridge)
target_link_libraries(cuda-bridge PRIVATE riser_options CUDA::cudart_static)
# The card must seem one with narrow waves that the library has kernels for.
set(architecture ${RISER_BUILT_TARGETS} gfx1100-virtual)
list(FILTER architecture EXCLUDE REGEX ^gfx9)
list(GET architecture 0 architecture)
target_compile_definitions(cuda-bridge PRIVATE RISER_ARCHITECTURE="${architecture}")
target_link_options(cuda-bridge PRIVATE
  LINKER:--no-undefined,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(cuda-bridge PROPERTIES
  OUTPUT_NAME amdhip64 SOVERSION 6 CXX_VISIBILITY_PRESET default)
