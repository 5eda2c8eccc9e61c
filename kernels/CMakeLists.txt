shardwright_part(kernels SOURCES lookup_rules.cpp USES graph)
