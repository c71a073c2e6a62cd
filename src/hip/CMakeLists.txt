riser_component(hip SOURCES activity.cpp capture.cpp card.cpp resources.cpp runtime.cpp USES riser_base)

riser_component(kernel_module SOURCES kernel_module.cpp USES riser_hip)
add_dependencies(riser_kernel_module
  kernels_image primitives_image generic_kernels_image generic_primitives_image)
string(JOIN " " built_targets ${RISER_BUILT_TARGETS} ${RISER_GENERIC_TARGETS})
set_property(SOURCE kernel_module.cpp PROPERTY OBJECT_DEPENDS ${RISER_KERNEL_IMAGE} ${RISER_GENERIC_IMAGE})
set_property(SOURCE kernel_module.cpp PROPERTY COMPILE_DEFINITIONS
  RISER_KERNEL_IMAGE="${RISER_KERNEL_IMAGE}" RISER_GENERIC_IMAGE="${RISER_GENERIC_IMAGE}"
  "RISER_BUILT_TARGETS=\"${built_targets}\"")
