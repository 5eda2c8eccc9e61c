shardwright_part(run
  SOURCES
    calibrate.cpp call_guard.cpp check.cpp column_reader.cpp common.cpp export.cpp kernel_probes.cpp predict.cpp probes.cpp rates.cpp
    session.cpp stats.cpp step_queue.cpp transforms.cpp verify.cpp
    state/checkpoint_writer.cpp state/frozen_rows.cpp state/mapped_tables.cpp state/save.cpp state/snapshot.cpp
    state/state_access.cpp state/warm_start.cpp
    exporting/export_judge.cpp exporting/table_settings.cpp
    retrieval/catalog.cpp retrieval/towers.cpp
    training/early_stop.cpp training/evaluation.cpp training/metrics_log.cpp training/options.cpp
    training/periodic_saves.cpp training/place.cpp
    training/profile.cpp training/saving.cpp training/train.cpp
  USES checkpoint data driver onnx_writer runtime
  PRIVATE TBB::tbb)
# In a batch of sources, GCC takes each for a header.
target_compile_options(shardwright_run PRIVATE -Wno-subobject-linkage)
