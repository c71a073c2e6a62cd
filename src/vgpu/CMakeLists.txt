riser_shared_library(vgpu
  FOLDER lib/riser/vgpu EXPORTS exports.map
  SOURCES address_space.cpp bus.cpp captures.cpp card_memory.cpp scheduler.cpp fiber.cpp graph.cpp
          grid.cpp group_memory.cpp hardware.cpp instructions.cpp kernel_table.cpp line.cpp
          simulator.cpp rig.cpp time_model.cpp workgroup.cpp
          api/devices.cpp api/graphs.cpp api/memory.cpp api/modules.cpp api/streams.cpp
          ${PROJECT_SOURCE_DIR}/src/kernels/kernels.cpp
  USES riser_base Boost::context)
set_target_properties(vgpu PROPERTIES OUTPUT_NAME amdhip64 SOVERSION 6)
# It tests the address of a weak function that another file here defines.
set_source_files_properties(${PROJECT_SOURCE_DIR}/src/kernels/kernels.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON)
# In one unit its accesses inline the whole model, which a sanitizer takes over ten minutes to compile.
if(RISER_SANITIZE)
  set_source_files_properties(instructions.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endif()

# A program may ask for any of the three sonames. RISER_VGPU_ABI says how the library behaves.
foreach(major 5 7)
  set(link ${PROJECT_BINARY_DIR}/lib/riser/vgpu/libamdhip64.so.${major})
  add_custom_command(TARGET vgpu POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE_NAME:vgpu> ${link})
  install(FILES ${link} DESTINATION lib/riser/vgpu)
endforeach()

if(NOT RISER_BUILT_TARGETS OR gfx1100 IN_LIST RISER_BUILT_TARGETS)
  set(usual gfx1100)
else()
  list(GET RISER_BUILT_TARGETS 0 usual)
endif()
set_source_files_properties(rig.cpp PROPERTIES COMPILE_DEFINITIONS
  "RISER_USUAL_ARCHITECTURE=\"${usual}\";RISER_HAS_RADEON_CODE=$<BOOL:${RISER_HAS_RADEON_CODE}>")

# Public, since other programs' kernels run on fibers too (see fiber.cpp).
if(RISER_SANITIZE MATCHES thread)
  target_compile_options(vgpu PUBLIC
    $<$<CXX_COMPILER_ID:GNU>:--param=tsan-instrument-func-entry-exit=0>
    "$<$<CXX_COMPILER_ID:Clang>:-fno-sanitize-thread-func-entry-exit>")
else()
  riser_use_precompiled(library vgpu)
endif()
