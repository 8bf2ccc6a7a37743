troupe_library(text
  FOLDERS bpe
  PUBLIC troupe_base nlohmann_json::nlohmann_json
  PRIVATE PkgConfig::pcre2 PkgConfig::utf8proc Boost::headers)

file(GLOB jinja CONFIGURE_DEPENDS jinja/CMakeLists.txt)
if(jinja)
  add_subdirectory(jinja)
  target_link_libraries(troupe_text PUBLIC troupe_jinja)
endif()
