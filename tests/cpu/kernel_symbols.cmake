# Fails if kernels built for a wide instruction set define a function outside that set's namespace. The linker could
# give such a function to code that runs on any processor.
execute_process(COMMAND ${NM} --demangle --defined-only --extern-only ${OBJECTS}
                OUTPUT_VARIABLE symbols COMMAND_ERROR_IS_FATAL ANY)
string(REGEX MATCHALL " [TW] [^\n]*" functions "${symbols}")
if(NOT functions)
  message(FATAL_ERROR "found no functions in ${OBJECTS}")
endif()
list(FILTER functions EXCLUDE REGEX "troupe::cpu::${INSTRUCTION_SET}::|__clang_call_terminate")
if(functions)
  message(FATAL_ERROR "compiled for ${INSTRUCTION_SET} but shared: ${functions}")
endif()
