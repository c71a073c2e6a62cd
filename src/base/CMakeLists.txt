riser_component(base
  SOURCES asymmetric_fence.cpp conf_files.cpp environment.cpp error.cpp event_loop.cpp files.cpp
          fork.cpp format.cpp last_error.cpp log.cpp async_cleanup.cpp nccl_variables.cpp
          posix.cpp settings.cpp shared_library.cpp shutdown.cpp standard_descriptors.cpp text.cpp
          threads.cpp usage_marks.cpp
  USES riser_options Threads::Threads ${CMAKE_DL_LIBS})
# The virtual cards' thread-local variables must fit the loader's small reserve, so they must not
# link this file's.
set_source_files_properties(last_error.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
