troupe_library(cluster PUBLIC troupe_base PRIVATE yaml-cpp)
