troupe_library(base)
