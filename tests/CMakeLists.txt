riser_find_optional(GTest CONFIG)
if(NOT GTest_FOUND)
  return()
endif()
include(GoogleTest)
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

# Tests spend their time in the library, and compile much faster so.
riser_precompiled(tests OPTIONS -O1 -Wno-sign-compare HEADERS gmock/gmock.h USES GTest::gmock)

add_library(test_support STATIC support/network.cpp support/processes.cpp support/reference.cpp)
target_link_libraries(test_support PUBLIC riser_options GTest::gmock GTest::gtest_main)
target_compile_definitions(test_support PUBLIC RISER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
riser_use_precompiled(tests test_support)

# A test without a label runs everywhere. `scripts/test --full` runs all labels in the release build.
#   sweep  also runs in `scripts/test`, but not under the sanitizers.
#   slow   also runs under the sanitizers, but not in `scripts/test`.
#   full   runs in neither.
# Of the suites that try many cases, a sample of each kind is "sweep", and the rest are "full".
set(many_cases *Sweep.* */Proof.* */Rigs.* Cards/Coherence.* */Mutations.* HugeCalls.*
  Calibrating.Leaves* Calibrating.Remembers*)
set(sampled_cases
  */Proof.* */Mutations.* */Sweep.*/host_* */Sweep.*p2p_2_processes_*
  */CostSweep.*_10_KB */FenceSweep.*_2_threads */LinkSweep.*_2_threads
  */UplinkSweep.*/2_2 */UplinkSweep.*/1_2 */BitsSweep.*/host_* */BitsSweep.*/p2p_2_2
  */CodecSweep.*/host_2 */CodecSweep.*/cards_4 */SavingSweep.*/2
  */Rigs.Use*_processes */Rigs.*/p2p*gfx1201 Cards/Coherence.*gfx1201 Cards/Coherence.*/p2p*gfx906)
set(slow_cases
  */SmallCalls.*/p2p_8_* */UnorderedReplays.NeverGiveWrongData/* */Stalling.*/p2p
  Calibrating.Serves* */Starting.AndDestroyingOverAndOver*/p2p */Disagreement.IsSpelledOutOnEveryRank/p2p
  SmallCall.ReadsNothingAcrossTheBus* TcpLiveness.NeitherLoss* StartingOnCards.WaitsForARankThatIsFrozen*
  Routes.NoCollectiveReads* */Deadlock.InOneCommunicator*/p2p PathTest.FailsInitialisationWhen*
  LlamaCppFallback.* */Nccl2.Trains*/p2p_* */PyTorch.Trains*/p2p_* */Suspension.*/p2p
  MutationWorkloads.* DeadlockOnCards.OfCommunicators* TcpLiveness.ACutShows* Enqueue.NoTwoCards*
  */Stalling.FollowsAChain* AcrossNodes.AFirstSendToAFrozen* CopyEngineFaults.AStalledCopy*
  */Starting.WarnsWhile*/p2p */Faults.AWaitEnds*/no_p2p_* */Messages.AndCollectivesOfMany*/p2p_4_*)
# Its processes would starve any test beside it.
set(lone_cases AcrossNodesSweep.SixtyFourRanks*)
list(JOIN slow_cases : slow_cases)
list(JOIN many_cases : many_cases)
list(JOIN sampled_cases : sampled_cases)

# One program from every C++ file in FOLDERS.
function(riser_tests name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "FOLDERS;USES")
  list(TRANSFORM arg_FOLDERS APPEND /*.cpp)
  file(GLOB sources CONFIGURE_DEPENDS ${arg_FOLDERS})
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE test_support ${arg_USES})
  riser_use_precompiled(tests ${name})
  set(common NO_PRETTY_VALUES DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
  gtest_discover_tests(${name} TEST_FILTER "-${many_cases}:${slow_cases}" ${common})
  gtest_discover_tests(${name} TEST_FILTER "${slow_cases}" ${common} LABELS slow)
  gtest_discover_tests(${name} TEST_FILTER "${sampled_cases}" ${common} LABELS sweep)
  gtest_discover_tests(${name} TEST_FILTER "${many_cases}-${sampled_cases}:${lone_cases}" ${common} LABELS full)
  gtest_discover_tests(${name} TEST_FILTER "${lone_cases}" ${common} LABELS full RUN_SERIAL ON)
endfunction()

# What only the tests labelled "full" need is left out of the default build, and made by this target.
add_custom_target(full-tests)
function(riser_only_for_full_tests)
  set_target_properties(${ARGN} PROPERTIES EXCLUDE_FROM_ALL ON)
  add_dependencies(full-tests ${ARGN})
endfunction()

# The library's parts.
riser_tests(unit-tests
  FOLDERS base bootstrap collectives exec hip perf plan ras topology transports
  USES riser_comm riser_perf_pattern)
# GCC warns of its private base types once another file includes it.
set_source_files_properties(plan/verifier.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(RISER_HIP_INCLUDE_DIR)
  target_include_directories(unit-tests SYSTEM PRIVATE ${RISER_HIP_INCLUDE_DIR})
endif()

# The shared libraries, as they ship.
add_library(rank_support STATIC support/checked_call.cpp support/ranks.cpp)
target_link_libraries(rank_support PUBLIC test_support rccl vgpu)
riser_use_precompiled(tests rank_support)
riser_tests(api-tests FOLDERS api regions vgpu USES rank_support riser riser_base)
target_compile_definitions(api-tests PRIVATE RISER_HAS_RADEON_CODE=$<BOOL:${RISER_HAS_RADEON_CODE}>)

# Folders that define their own tests.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

add_test(NAME layers
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/layers_test.sh ${PROJECT_SOURCE_DIR} ${CMAKE_COMMAND})

add_test(NAME riser-perf COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/perf/riser_perf_test.py -v)
set_tests_properties(riser-perf PROPERTIES LABELS slow ENVIRONMENT RISER_PERF=$<TARGET_FILE:riser-perf>)

if(NOT RISER_SANITIZE)
  add_test(NAME install COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/install/install_test.sh
    ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR} ${CMAKE_CXX_COMPILER} ${RISER_BUILT_TARGETS})
  set_tests_properties(install PROPERTIES LABELS full)
endif()

if(RISER_HAS_RADEON_CODE)
  add_test(NAME audit COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/audit/audit_test.sh
    ${PROJECT_SOURCE_DIR} ${RISER_LLVM_BIN} ${RISER_HIP_COMPILER} ${RISER_HIP_FLAGS})
  set_tests_properties(audit PROPERTIES LABELS full)
endif()
if(RISER_HAS_RADEON_CODE AND RISER_KERNEL_IS_TUNED)
  list(TRANSFORM RISER_BUILT_TARGETS REPLACE .+ ${PROJECT_BINARY_DIR}/src/kernels/kernels.\\0.hsaco
    OUTPUT_VARIABLE objects)
  list(TRANSFORM RISER_GENERIC_TARGETS REPLACE .+
    ${PROJECT_BINARY_DIR}/src/kernels/generic_kernels.\\0.hsaco OUTPUT_VARIABLE generic_objects)
  list(APPEND objects ${generic_objects})
  # The kernels are not tuned for these (see docs/kernels.md).
  list(FILTER objects EXCLUDE REGEX "\\.(gfx101.|gfx10-1-generic|gfx9-generic)\\.hsaco$")
  if(objects)
    add_test(NAME audit-speed COMMAND ${RISER_AUDIT} fast ${objects})
  endif()
endif()

if(TARGET stencil AND RISER_EXAMPLES_RUNTIME STREQUAL vgpu)
  add_test(NAME examples
    COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/regions/examples_test.py -v)
  set_tests_properties(examples PROPERTIES
    ENVIRONMENT RISER_EXAMPLES=$<TARGET_FILE_DIR:stencil> LABELS full)
endif()
