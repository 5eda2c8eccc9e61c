shardwright_part(importers SOURCES import.cpp USES graph)
