riser_shared_library(riser
  FOLDER lib EXPORTS cpp/exports.map
  SOURCES cpp/region.cpp cpp/riser.cpp
  USES riser_comm)
set_target_properties(riser PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

riser_shared_library(rccl
  FOLDER lib/riser/rccl EXPORTS nccl/exports.map
  SOURCES nccl/boundary.cpp nccl/collectives.cpp nccl/communicators.cpp nccl/handles.cpp
          nccl/config.cpp nccl/handle.cpp nccl/errand.cpp
          nccl/operators.cpp nccl/services.cpp
  USES riser_comm)
set_target_properties(rccl PROPERTIES SOVERSION 1)
