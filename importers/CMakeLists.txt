shardwright_part(importers
  SOURCES hugectr/embeddings.cpp hugectr/layers.cpp hugectr/optimizer.cpp hugectr/reader.cpp import.cpp torchrec.cpp
  USES graph)
