riser_component(transport_host
  SOURCES heap.cpp heap_view.cpp host_transport.cpp host_window.cpp sharing.cpp
  USES riser_ras riser_kernel_module)
