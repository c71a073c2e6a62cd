riser_component(hip SOURCES activity.cpp capture.cpp card.cpp resources.cpp runtime.cpp USES riser_base)

riser_component(kernel_module SOURCES kernel_module.cpp USES riser_hip)
add_dependencies(riser_kernel_module kernels_image primitives_image)
list(JOIN RISER_BUILT_TARGETS " " built_targets)
set_source_files_properties(kernel_module.cpp PROPERTIES
  OBJECT_DEPENDS ${RISER_KERNEL_IMAGE}
  COMPILE_DEFINITIONS "RISER_KERNEL_IMAGE=\"${RISER_KERNEL_IMAGE}\";RISER_BUILT_TARGETS=\"${built_targets}\"")
