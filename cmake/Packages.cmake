# What find_package and pkg-config find, and what CPack makes. Every path is relative, so an
# installed tree may be moved.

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

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

set(CPACK_GENERATOR TGZ)
find_program(RISER_DPKG_SHLIBDEPS dpkg-shlibdeps DOC "Finds what the .deb depends on")
if(RISER_DPKG_SHLIBDEPS)
  list(APPEND CPACK_GENERATOR DEB)
endif()
set(CPACK_RISER_DPKG_SHLIBDEPS ${RISER_DPKG_SHLIBDEPS})
set(CPACK_PROJECT_CONFIG_FILE ${PROJECT_SOURCE_DIR}/cmake/packages/generators.cmake)
set(CPACK_PACKAGE_FILE_NAME riser-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_CONTACT "Riser maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Collective communication for Radeon cards on PCIe")
set(CPACK_PACKAGE_DESCRIPTION
  "A C++ library, a drop-in for RCCL, and programs that check, tune and time a machine.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
# Riser binds these when it runs, and works without them.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libhwloc15, libibverbs1")
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "/[.]git/;${PROJECT_SOURCE_DIR}/build;${PROJECT_BINARY_DIR}/")
set(CPACK_VERBATIM_VARIABLES ON)
include(CPack)
