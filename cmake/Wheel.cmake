# The wheel's files, which are the install component "wheel". They make the Python environment a
# prefix of Riser's, without the headers and packages that would hide those of the system's RCCL.

add_custom_target(wheel)
set(in_wheel COMPONENT wheel EXCLUDE_FROM_ALL)
if(TARGET torch-backend)
  add_dependencies(wheel torch-backend)
  install(TARGETS torch-backend LIBRARY DESTINATION riser ${in_wheel})
  install(FILES ${PROJECT_BINARY_DIR}/python/riser/torch-version.txt DESTINATION riser ${in_wheel})
endif()
if(NOT TARGET riser-cli)
  install(PROGRAMS ${PROJECT_SOURCE_DIR}/cmake/packages/backend-only.sh
    DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME riser ${in_wheel})
  return()
endif()

set(libraries ${SKBUILD_DATA_DIR}/lib/riser)
add_dependencies(wheel riser-cli)
install(TARGETS riser-cli riser-perf RUNTIME DESTINATION ${SKBUILD_SCRIPTS_DIR} ${in_wheel})
install(TARGETS riser_empty riser_redirect LIBRARY DESTINATION ${libraries} ${in_wheel})
# A wheel can hold no link.
install(TARGETS rccl LIBRARY DESTINATION ${libraries}/rccl ${in_wheel} NAMELINK_SKIP)
foreach(major 5 6 7)
  install(PROGRAMS $<TARGET_FILE:vgpu> DESTINATION ${libraries}/vgpu RENAME libamdhip64.so.${major} ${in_wheel})
endforeach()
