// Writing a session's parameters, slots and step. Values that are not finite are refused.
#pragma once

#include "checkpoint/index.h"
#include "checkpoint/run_folder.h"
#include "runtime/session.h"

namespace shardwright {

/// Refuses a place that has no room for the model's parameters and slots. Indexed tables' rows are not known
/// beforehand.
void check_room_to_save(const Model& model, const Path& save);
/// Refuses to write one whole file from several processes.
void check_one_process(const Runtime& runtime, const Path& file);

/// One file of whole tensors.
void save_file(DeviceSession& session, const Path& path, const Attachments& attachments);

/// Saves as `train` does. A folder gets a new run unless this goes on from its last, so a save is always the newest.
class Saver {
 public:
  Path save(DeviceSession& session, const Path& path, const Attachments& attachments, std::optional<int64_t> keep);

 private:
  std::map<Path, int64_t> runs_;
};

}  // namespace shardwright
