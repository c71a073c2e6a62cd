riser_component(perf_pattern SOURCES estimate.cpp pattern.cpp USES riser_exec)
riser_component(perf_trial SOURCES rccl.cpp trial.cpp USES riser_comm riser_perf_pattern)

add_executable(riser-perf launcher.cpp options.cpp pmix.cpp report.cpp riser_perf.cpp sweep.cpp)
target_link_libraries(riser-perf PRIVATE riser_cli_environment riser_perf_trial CLI11::CLI11)
riser_use_precompiled(tool riser-perf)
add_dependencies(riser-perf vgpu)
install(TARGETS riser-perf DESTINATION bin)
