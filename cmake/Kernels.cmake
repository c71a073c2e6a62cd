# Compiles kernels for Radeons.

include(${CMAKE_CURRENT_LIST_DIR}/HipCompiler.cmake)
if(RISER_HAS_RADEON_CODE)
  file(REAL_PATH ${RISER_HIP_COMPILER} compiler)
  cmake_path(GET compiler PARENT_PATH RISER_LLVM_BIN)
  find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)
endif()

# Always optimised and inlined: at -O0, or with a call, a kernel needs a hostcall buffer, which a
# card without PCIe atomics refuses. Code object v6 is too new for HIP 6.3. Machine LICM would keep
# constants in registers that the general kernel's loops need.
set(RISER_HIP_FLAGS
  -x hip -std=c++20 -O3 -DNDEBUG -nogpulib -nogpuinc -mcode-object-version=5 --offload-device-only
  -Wno-pragma-once-outside-header
  -mllvm -amdgpu-early-inline-all=true -mllvm -amdgpu-function-calls=false
  -mllvm -disable-machine-licm)
set(RISER_AUDIT ${Python3_EXECUTABLE} -B ${PROJECT_SOURCE_DIR}/scripts/audit --tools ${RISER_LLVM_BIN})
file(GLOB RISER_AUDIT_SOURCES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/scripts/audit/*.py)

# Builds SOURCE into an offload bundle, as the target <name>_image and the file ${<name>_IMAGE}.
# AUDIT names the rules that every code object must pass first (see scripts/audit). With GENERIC it
# is for the generic targets, which need code object v6, and so a bundle that older runtimes never see.
function(riser_kernel_image name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "GENERIC" "SOURCE;AUDIT" "")
  set(targets ${RISER_BUILT_TARGETS})
  set(flags ${RISER_HIP_FLAGS})
  if(arg_GENERIC)
    set(targets ${RISER_GENERIC_TARGETS})
    list(TRANSFORM flags REPLACE version=5 version=6)
  endif()
  set(image ${CMAKE_CURRENT_BINARY_DIR}/${name}.hipfb)
  set(${name}_IMAGE ${image} PARENT_SCOPE)
  add_custom_target(${name}_image ALL DEPENDS ${image})
  if(NOT RISER_HAS_RADEON_CODE)
    add_custom_command(OUTPUT ${image}
      COMMAND ${CMAKE_COMMAND} -E echo "riser-cpu-kernels" > ${image})
    return()
  endif()

  cmake_path(ABSOLUTE_PATH arg_SOURCE)
  list(TRANSFORM RISER_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  set(objects)
  set(bundle_targets host-${CMAKE_SYSTEM_PROCESSOR}-unknown-linux-gnu)
  set(bundle_inputs --input=/dev/null)
  foreach(target IN LISTS targets)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.${target}.hsaco)
    # The object gets its name only once it has passed, so a failed audit fails the next build too.
    add_custom_command(OUTPUT ${object}
      COMMAND ${RISER_HIP_COMPILER} ${flags} ${RISER_COMMON_FLAGS} ${includes}
              --offload-arch=${target} --no-gpu-bundle-output
              -Xclang -dependency-file -Xclang ${object}.d -Xclang -MT -Xclang ${object}
              ${arg_SOURCE} -o ${object}.unaudited
      COMMAND ${RISER_AUDIT} ${arg_AUDIT} ${object}.unaudited
      COMMAND ${CMAKE_COMMAND} -E rename ${object}.unaudited ${object}
      DEPENDS ${arg_SOURCE} ${RISER_AUDIT_SOURCES}
      DEPFILE ${object}.d
      COMMENT "Compiling and auditing ${name} for ${target}"
      COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects ${object})
    string(APPEND bundle_targets ,hipv4-amdgcn-amd-amdhsa--${target})
    list(APPEND bundle_inputs --input=${object})
  endforeach()
  add_custom_command(OUTPUT ${image}
    COMMAND ${RISER_LLVM_BIN}/clang-offload-bundler --type=o --bundle-align=4096
            --targets=${bundle_targets} ${bundle_inputs} --output=${image}
    DEPENDS ${objects}
    COMMENT "Bundling ${name}"
    VERBATIM)
endfunction()
