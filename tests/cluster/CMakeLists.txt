troupe_tests(cluster troupe_cluster)
