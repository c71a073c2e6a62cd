add_test(NAME hip-compiler COMMAND Python3::Interpreter -B ${CMAKE_CURRENT_SOURCE_DIR}/compiler_test.py -v)
