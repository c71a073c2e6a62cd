riser_component(exec_device
  SOURCES copy_prover.cpp copy_schedule.cpp copy_staging.cpp device_executor.cpp kernel_order.cpp
          small_plans.cpp submit.cpp tracks.cpp
  USES riser_exec riser_transport_p2p)
