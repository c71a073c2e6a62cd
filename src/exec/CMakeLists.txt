riser_component(exec SOURCES call.cpp program.cpp USES riser_collectives riser_ccnuma)

riser_component(exec_host
  SOURCES host/drive.cpp host/host_executor.cpp host/reduce.cpp
  USES riser_exec riser_transport_host)
target_include_directories(riser_exec_host SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})

riser_component(exec_device
  SOURCES device/copy_schedule.cpp device/device_executor.cpp
          device/kernel_order.cpp device/small_plans.cpp device/tracks.cpp
  USES riser_exec riser_kernel_module)
