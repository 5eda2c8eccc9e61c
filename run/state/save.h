// Writing a session's parameters, slots and step. Values that are not finite are refused: the loss does not show what
// the last update did.
#pragma once

#include "checkpoint/index.h"
#include "checkpoint/run_folder.h"
#include "runtime/session.h"

namespace shardwright {

/// Refuses a place that has no room for the model's parameters and slots.
void check_room_to_save(const Model& model, const Path& save);
/// Refuses to write one whole file from several processes.
void check_one_process(const Runtime& runtime, const Path& file);

/// Fills an empty folder with a file for each device, and an index. All processes call it.
void save_slices(DeviceSession& session, const Path& folder, const Attachments& attachments, const RunPosition& run);

/// One file of whole tensors if `path` is so named, and otherwise the next checkpoint of the run in that folder. All
/// processes call it, and each writes its own devices' files. Only the first has the `folder`. A failure in one is
/// thrown in all. Returns what was written.
Path save_state(DeviceSession& session, const Path& path, const std::optional<RunFolder>& folder,
                const Attachments& attachments, const RunPosition& run);

/// Saves as `train` does. A folder gets a new run unless this goes on from its last, so a save is always the newest.
class Saver {
 public:
  Path save(DeviceSession& session, const Path& path, const Attachments& attachments, std::optional<int64_t> keep);

 private:
  std::map<Path, int64_t> runs_;
};

}  // namespace shardwright
