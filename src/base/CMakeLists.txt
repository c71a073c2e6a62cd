riser_component(base
  SOURCES environment.cpp error.cpp files.cpp format.cpp log.cpp patience.cpp posix.cpp settings.cpp
          shared_library.cpp
          fork.cpp last_error.cpp threads.cpp
  USES riser_options Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(riser_base SYSTEM PUBLIC
  $<TARGET_PROPERTY:fmt::fmt-header-only,INTERFACE_INCLUDE_DIRECTORIES>)
