# Nothing here is hot, and CLI11 and JSON take long to optimise.
riser_precompiled(tool OPTIONS -O0 HEADERS nlohmann/json.hpp USES nlohmann_json::nlohmann_json)

add_subdirectory(perf)

# All but the command line itself, so that tests can link it.
riser_component(cli PRECOMPILED tool
  SOURCES
    child.cpp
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
    install/elf.cpp
    install/pytorch.cpp
    install/swap.cpp
    prefix.cpp
    status.cpp
    survey.cpp
    text.cpp
    topo/as_data.cpp
    topo/as_text.cpp
    topo/view.cpp
    tune/crossovers.cpp
    tune/tuner.cpp
  USES riser_comm riser_perf_trial)
target_compile_definitions(riser_cli PUBLIC RISER_VERSION="${PROJECT_VERSION}")

# The library has the target name "riser".
add_executable(riser-cli
  doctor_command.cpp
  install_command.cpp
  main.cpp
  status_command.cpp
  topo_command.cpp
  tune_command.cpp)
# As one unit, since each file would compile all of CLI11 again.
set_target_properties(riser-cli PROPERTIES OUTPUT_NAME riser UNITY_BUILD ON)
riser_use_precompiled(tool riser-cli)
target_link_libraries(riser-cli PRIVATE riser_cli CLI11::CLI11)
add_dependencies(riser-cli rccl vgpu)
install(TARGETS riser-cli DESTINATION bin)
