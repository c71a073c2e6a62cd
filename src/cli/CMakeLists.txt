# Nothing here is hot, and CLI11 and JSON take long to optimise.
riser_precompiled(tool OPTIONS -O0 HEADERS nlohmann/json.hpp USES nlohmann_json::nlohmann_json)

riser_component(cli_environment PRECOMPILED tool
  SOURCES child.cpp prefix.cpp python.cpp USES riser_hip riser_topology)
riser_component(cli_elf SOURCES install/elf.cpp install/stand_in.cpp USES riser_base)

# It enters every process under `riser run`, so it must need nothing that they may lack.
riser_shared_library(riser_redirect
  FOLDER lib/riser EXPORTS run/exports.map SOURCES run/mpi_shim.cpp run/redirect.cpp
  USES riser_cli_elf)
target_link_options(riser_redirect PRIVATE ${RISER_STATIC_RUNTIME_FLAGS})
riser_use_precompiled(library riser_redirect)
riser_shared_library(riser_empty FOLDER lib/riser EXPORTS run/exports.map SOURCES run/empty.cpp USES riser_options)

add_subdirectory(perf)

# All but the command line itself, so that tests can link it.
riser_component(cli PRECOMPILED tool
  SOURCES
    local_group.cpp
    doctor/board.cpp
    doctor/config_space.cpp
    doctor/doctor.cpp
    doctor/finding.cpp
    doctor/network.cpp
    doctor/privacy.cpp
    doctor/self_test.cpp
    doctor/slots.cpp
    doctor/software.cpp
    doctor/variables.cpp
    install/pytorch.cpp
    install/swap.cpp
    status.cpp
    survey.cpp
    text.cpp
    topo/as_data.cpp
    topo/as_text.cpp
    topo/view.cpp
    tune/tuner.cpp
  USES riser_cli_elf riser_cli_environment riser_comm riser_perf_trial)
target_compile_definitions(riser_cli PUBLIC RISER_VERSION="${PROJECT_VERSION}")

# The library has the target name "riser".
add_executable(riser-cli
  doctor_command.cpp
  install_command.cpp
  main.cpp
  perf_command.cpp
  run_command.cpp
  status_command.cpp
  topo_command.cpp
  tune_command.cpp)
set_target_properties(riser-cli PROPERTIES OUTPUT_NAME riser)
# As one unit unless that is turned off, since each file would compile all of CLI11 again.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set_target_properties(riser-cli PROPERTIES UNITY_BUILD ON)
endif()
riser_use_precompiled(tool riser-cli)
target_link_libraries(riser-cli PRIVATE riser_cli CLI11::CLI11)
add_dependencies(riser-cli rccl riser-perf riser_empty riser_redirect vgpu)
install(TARGETS riser-cli DESTINATION bin)
