riser_component(base
  SOURCES asymmetric_fence.cpp conf_files.cpp environment.cpp error.cpp event_loop.cpp files.cpp
          fork.cpp format.cpp last_error.cpp log.cpp async_cleanup.cpp posix.cpp settings.cpp
          shared_library.cpp shutdown.cpp standard_descriptors.cpp text.cpp threads.cpp
  USES riser_options Threads::Threads ${CMAKE_DL_LIBS})
