# All but the command line itself, so that tests can link it.
riser_component(cli
  SOURCES
    child.cpp
    install/elf.cpp
    install/pytorch.cpp
    install/swap.cpp
    prefix.cpp
    status.cpp
  USES riser_watch nlohmann_json::nlohmann_json)

# The library has the target name "riser".
add_executable(riser-cli
  install_command.cpp
  main.cpp
  status_command.cpp)
set_target_properties(riser-cli PROPERTIES OUTPUT_NAME riser)
target_compile_definitions(riser-cli PRIVATE RISER_VERSION="${PROJECT_VERSION}")
# These files only read options, and CLI11 takes long to optimise.
target_compile_options(riser-cli PRIVATE -O0)
target_link_libraries(riser-cli PRIVATE riser_cli CLI11::CLI11)
add_dependencies(riser-cli rccl)
install(TARGETS riser-cli DESTINATION bin)
