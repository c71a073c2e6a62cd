riser_component(exec SOURCES call.cpp program.cpp USES riser_plan riser_ccnuma)

riser_component(exec_host
  SOURCES host/drive.cpp host/host_executor.cpp host/reduce.cpp
  USES riser_exec riser_transport_host)
target_include_directories(riser_exec_host SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})

riser_kernel_image(primitives SOURCE device/primitives.cpp AUDIT primitives)
riser_kernel_image(kernels SOURCE device/kernels.cpp AUDIT collective)
riser_component(exec_device
  SOURCES device/copy_schedule.cpp device/device_executor.cpp device/kernel_module.cpp
          device/kernel_order.cpp device/small_plans.cpp device/tracks.cpp
  USES riser_exec riser_hip)
add_dependencies(riser_exec_device kernels_image primitives_image)
list(JOIN RISER_BUILT_TARGETS " " built_targets)
set_source_files_properties(device/kernel_module.cpp PROPERTIES
  OBJECT_DEPENDS ${kernels_IMAGE}
  COMPILE_DEFINITIONS "RISER_KERNEL_IMAGE=\"${kernels_IMAGE}\";RISER_BUILT_TARGETS=\"${built_targets}\"")
