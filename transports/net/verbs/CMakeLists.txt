riser_component(transport_verbs
  SOURCES absent.cpp connect_request.cpp request_queue.cpp options.cpp ports.cpp
  USES riser_status)

# Only the headers are needed: the library is bound at run time.
find_path(RISER_VERBS_INCLUDE_DIR infiniband/verbs.h DOC "The headers of libibverbs")
if(RISER_VERBS_INCLUDE_DIR)
  target_sources(riser_transport_verbs PRIVATE adapter.cpp binding.cpp survey.cpp verbs_wire.cpp)
  target_include_directories(riser_transport_verbs SYSTEM PRIVATE ${RISER_VERBS_INCLUDE_DIR})
else()
  message(STATUS "Riser: the headers of libibverbs were not found, so the verbs transport is left out")
  target_compile_definitions(riser_transport_verbs PRIVATE RISER_WITHOUT_VERBS)
endif()
