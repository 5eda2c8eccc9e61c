shardwright_part(importers
  SOURCES hugectr.cpp hugectr_optimizer.cpp import.cpp torchrec.cpp
  USES graph)
