troupe_library(cli_bench PUBLIC troupe_cli_client troupe_sim PRIVATE CLI11::CLI11)
# These run once, and their templates are slow to optimise.
set_source_files_properties(command.cpp html_report.cpp json_report.cpp plot.cpp report_tables.cpp
  PROPERTIES COMPILE_OPTIONS -O1)
