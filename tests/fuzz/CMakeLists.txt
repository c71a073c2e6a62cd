# Each NAME_fuzzer.cpp here becomes a libFuzzer program and a short seeded run of it. Its lines that
# start with "// Fuzzes:" list the sources that are compiled into it, with coverage and sanitizers.
# The rest comes from Riser's ordinary libraries.
if(RISER_SANITIZE)
  return()
endif()

find_program(RISER_FUZZ_COMPILER NAMES clang++-22 clang++ DOC "A clang that has libFuzzer")
set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
if(RISER_FUZZ_COMPILER AND NOT RISER_HAS_LIBFUZZER)
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/probe.cpp "extern \"C\" int LLVMFuzzerTestOneInput() { return 0; }")
  execute_process(COMMAND ${RISER_FUZZ_COMPILER} ${sanitizers} probe.cpp -o probe
    WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET)
  if(status EQUAL 0)
    set(RISER_HAS_LIBFUZZER ON CACHE INTERNAL "")
  endif()
endif()
if(NOT RISER_HAS_LIBFUZZER)
  message(STATUS "Riser: no clang with libFuzzer was found, so the fuzzers are left out")
  add_test(NAME fuzzers COMMAND ${CMAKE_COMMAND} -E echo "Skipped: no clang with libFuzzer was found")
  set_tests_properties(fuzzers PROPERTIES SKIP_REGULAR_EXPRESSION Skipped LABELS full)
  return()
endif()

set(libraries)
get_directory_property(folders DIRECTORY ${PROJECT_SOURCE_DIR} SUBDIRECTORIES)
list(APPEND folders ${PROJECT_SOURCE_DIR}/src/cli/perf)
list(FILTER folders EXCLUDE REGEX "/(tests|examples|vgpu)$")
foreach(folder IN LISTS folders)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL STATIC_LIBRARY)
      list(APPEND libraries $<TARGET_FILE:${target}>)
    endif()
  endforeach()
endforeach()

set(includes $<TARGET_PROPERTY:riser_comm,INCLUDE_DIRECTORIES>)
set(compile ${CMAKE_CXX_COMPILER_LAUNCHER} ${RISER_FUZZ_COMPILER} -std=c++20 -O0 -g1 ${sanitizers}
  -D_GLIBCXX_ASSERTIONS -DRISER_NO_HIP_HEADER "-DRISER_VERSION=\"${PROJECT_VERSION}\""
  "-I$<JOIN:$<FILTER:${includes},EXCLUDE,^/usr/include$>,$<SEMICOLON>-I>")

file(GLOB fuzzers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *_fuzzer.cpp)
set(programs)
foreach(fuzzer IN LISTS fuzzers)
  string(REGEX REPLACE ".*/(.*)_fuzzer.cpp" "fuzz-\\1" name ${fuzzer})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${fuzzer})
  file(STRINGS ${PROJECT_SOURCE_DIR}/${fuzzer} lines REGEX "^// Fuzzes:")
  string(REGEX MATCHALL "[^ ;]+\\.cpp" sources "${lines}")
  set(objects)
  foreach(source IN LISTS fuzzer sources)
    string(MAKE_C_IDENTIFIER "${name}/${source}" object)
    add_custom_command(OUTPUT ${object}.o
      COMMAND "${compile}" -MD -MF ${object}.d -c ${PROJECT_SOURCE_DIR}/${source}
              -o ${CMAKE_CURRENT_BINARY_DIR}/${object}.o
      DEPENDS ${PROJECT_SOURCE_DIR}/${source} DEPFILE ${object}.d
      COMMENT "Building ${source} for ${name}" COMMAND_EXPAND_LISTS VERBATIM)
    list(APPEND objects ${object}.o)
  endforeach()
  set(program ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name})
  add_custom_command(OUTPUT ${program}
    COMMAND ${RISER_FUZZ_COMPILER} ${sanitizers} ${objects} -Wl,--start-group ${libraries}
            -Wl,--end-group -o ${program}
    DEPENDS ${objects} ${libraries} COMMENT "Linking ${name}" VERBATIM)
  list(APPEND programs ${program})

  set(dictionary ${CMAKE_CURRENT_SOURCE_DIR}/words.dict)
  add_test(NAME ${name} COMMAND ${program} -seed=1 -max_total_time=3 -timeout=120 -len_control=0 -max_len=400
    -dict=${dictionary})
  set_tests_properties(${name} PROPERTIES LABELS full)
endforeach()
add_custom_target(fuzzers DEPENDS ${programs})
riser_only_for_full_tests(fuzzers)
