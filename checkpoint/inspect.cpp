#include "checkpoint/merge.h"
#include "checkpoint/store.h"
#include "shardwright/checkpoint.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kMostLines = 60;

std::string first_lines(const Names& lines) {
  std::string text;
  for (size_t i = 0; i < std::min(lines.size(), kMostLines); ++i) text += "  " + lines[i] + "\n";
  return lines.size() > kMostLines ? text + fmt::format("  and {} more, which --json has\n", lines.size() - kMostLines)
                                   : text;
}

std::string describe_chain(const Store& store, Json& json) {
  Names lines;
  Json& links = json["chain"] = Json::array();
  for (const auto& [folder, index] : store.chain()) {
    int64_t bytes = 0;
    for (const ShardFile& part : index.parts) bytes += part.bytes;
    links.push_back(
        {{"path", folder.string()}, {"step", index.step}, {"delta", index.parent.has_value()}, {"bytes", bytes}});
    lines.push_back(fmt::format("{}: {} of step {}, {}", folder.string(), index.parent ? "a delta" : "whole,",
                                index.step, format_bytes(static_cast<double>(bytes))));
  }
  return lines.size() > 1 ? "It is a delta, and needs all of this chain:\n\n" + first_lines(lines) : "";
}

std::string describe(const Store& store, bool has_checksums, Json& json) {
  Names lines;
  Json tensors = Json::object();
  int64_t bytes = 0;
  size_t width = 0;
  for (const auto& tensor : store.tensors) width = std::max(width, quote(tensor.first).size());
  for (const auto& [name, tensor] : store.tensors) {
    bytes += tensor.stored_bytes();
    const std::string dtype = tensor.precision ? word_for(table_precisions(), *tensor.precision) : tensor.like.dtype;
    Json& entry =
        append_member(tensors, name, {{"dtype", dtype}, {"shape", tensor.shape}, {"slices", tensor.slices.size()}});
    std::string where = "in " + counted(std::ssize(tensor.slices), "slice");
    if (tensor.places) {
      const int64_t rows = std::ranges::count_if(tensor.places->targets, [](int64_t row) { return row >= 0; });
      entry["rows_by_key"] = rows;
      where = tensor.slices.empty() ? "by key" : fmt::format("{}, with {} from deltas", where, counted(rows, "row"));
      if (tensor.initial)
        where = fmt::format("of which {} been touched", counted(rows, "row") + (rows == 1 ? " has" : " have"));
    }
    lines.push_back(fmt::format("{:<{}}  {} {}, {}", quote(name), width, dtype, format_shape(tensor.shape), where));
  }
  json.update({{"path", store.place}, {"step", store.step()}, {"bytes", bytes}, {"tensors", tensors}});
  std::string text = fmt::format("{} is of step {}: {}, {} in {}.{}\n", store.place, store.step(),
                                 counted(std::ssize(lines), "tensor"), format_bytes(static_cast<double>(bytes)),
                                 counted(store.files(), "file"), has_checksums ? " All checksums hold." : "");
  if (const std::optional<RunPosition>& run = store.run()) {
    json["position"] = {{"epoch", run->epoch}, {"sample", run->sample}};
    text += fmt::format("Its run had done {} and {}, of {}.\n", counted(run->epoch, "epoch"),
                        counted(run->sample, "sample"), run->order.text());
  }
  return text + describe_chain(store, json) + "\n" + first_lines(lines);
}

}  // namespace

Report inspect_checkpoint(const Path& name) {
  Json json = {{"waiting", Json::array()}};
  Names lines;
  for (const ShardFile& part : name.filename() == "." ? std::vector<ShardFile>{} : waiting_parts(name)) {
    for (const ShardEntry& entry : part.entries) {
      json["waiting"].push_back({{"tensor", entry.tensor},
                                 {"dtype", entry.dtype},
                                 {"shape", entry.shape},
                                 {"slice", to_string(entry.slice)},
                                 {"file", part.file}});
      lines.push_back(fmt::format("{}{} of {} {}, in {}", quote(entry.tensor), to_string(entry.slice), entry.dtype,
                                  format_shape(entry.shape), part.file));
    }
  }
  std::error_code ignored;
  const bool exists = std::filesystem::exists(name, ignored);
  if (!exists && lines.empty())
    fail(ErrorKind::NotFound, name.string(), "it was not found, and nothing was appended to that name; check the path");
  std::string text = exists ? describe(Store(name), std::filesystem::is_directory(name, ignored), json) : "";
  if (!lines.empty())
    text += fmt::format("{}Waiting in {} to be merged:\n\n{}", exists ? "\n" : "", waiting_folder(name).string(),
                        first_lines(lines));
  return {text, one_line(json)};
}

}  // namespace shardwright
