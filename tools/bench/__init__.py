"""The benchmarks of docs/performance.md, which run real clusters. `tools/benchmark NAME` starts one."""
