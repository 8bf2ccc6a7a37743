troupe_library(jinja PUBLIC troupe_base PRIVATE PkgConfig::utf8proc)
