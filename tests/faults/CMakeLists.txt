riser_tests(fault-tests FOLDERS . USES rank_support riser nlohmann_json::nlohmann_json)
target_compile_definitions(fault-tests PRIVATE RISER_CLI="$<TARGET_FILE:riser-cli>")
add_dependencies(fault-tests riser-cli)

# It prints times and asserts none, so it is no test.
add_executable(fault-benchmark benchmark/fault_benchmark.cpp)
target_link_libraries(fault-benchmark PRIVATE rank_support)
riser_use_precompiled(tests fault-benchmark)
riser_only_for_full_tests(fault-benchmark)
