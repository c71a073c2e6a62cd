# What find_package and pkg-config find. Every path is relative, so the tree may be moved.

include(CMakePackageConfigHelpers)

# Describes the installed library `name`, which lies in FOLDER. INCLUDES are under the prefix.
function(riser_package name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAMESPACE;VERSION;FOLDER;DESCRIPTION" "INCLUDES")
  set(templates ${PROJECT_SOURCE_DIR}/cmake/packages)
  set(made ${CMAKE_CURRENT_BINARY_DIR}/${name})
  string(TOUPPER ${name} upper_name)
  foreach(folder IN LISTS arg_INCLUDES)
    target_include_directories(${name} INTERFACE $<INSTALL_INTERFACE:${folder}>)
    list(APPEND cflags "-I\${prefix}/${folder}")
  endforeach()
  list(JOIN cflags " " cflags)

  configure_file(${templates}/library.pc.in ${made}.pc @ONLY)
  configure_file(${templates}/config.cmake.in ${made}-config.cmake @ONLY)
  write_basic_package_version_file(${made}-config-version.cmake
    VERSION ${arg_VERSION} COMPATIBILITY SameMajorVersion)
  install(FILES ${made}.pc DESTINATION lib/pkgconfig)
  install(FILES ${made}-config.cmake ${made}-config-version.cmake DESTINATION lib/cmake/${name})
  install(EXPORT ${name}-targets NAMESPACE ${arg_NAMESPACE}:: DESTINATION lib/cmake/${name})
endfunction()
