# The entry points of all kernels. They are built apart from the library, which embeds their image.
riser_kernel_image(primitives SOURCE primitives.cpp AUDIT primitives)
riser_kernel_image(kernels SOURCE kernels.cpp AUDIT collective)
riser_kernel_image(generic_primitives GENERIC SOURCE primitives.cpp AUDIT primitives)
riser_kernel_image(generic_kernels GENERIC SOURCE kernels.cpp AUDIT collective)
set(RISER_KERNEL_IMAGE ${kernels_IMAGE} PARENT_SCOPE)
set(RISER_GENERIC_IMAGE ${generic_kernels_IMAGE} PARENT_SCOPE)
