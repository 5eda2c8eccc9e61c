#include "run/training/place.h"

#include <bit>
#include <fstream>

#include "runtime/processes.h"

namespace shardwright {
namespace {

/// A fingerprint reads about that many blocks, spread over the files, and at least three of each.
constexpr int64_t kBlocks = 256;
constexpr int64_t kBlockBytes = 64 << 10;
/// A digest takes in all of an epoch's first samples, and then some.
constexpr int64_t kDigestedFirst = 4096;
constexpr int64_t kDigestedEvery = 61;

/// Of the sizes and the content, and not of the times, nor of the names, except where the model reads those as columns.
std::string fingerprint_of(const Dataset& data) {
  std::vector<Path> paths;
  std::string sums, block(kBlockBytes, 0);
  const Names columns = collect(data.wanted().columns, [](const std::string& name) { return lower_case(name); });
  for (const DataFile& file : data.files()) {
    for (const auto& [key, value] : file.partitions) {
      if (contains(columns, lower_case(key))) sums += fmt::format(" {}={}", key, checksum_of(value));
    }
    if (file.arrays.empty()) paths.push_back(file.path);
    for (const auto& array : file.arrays) paths.push_back(array.second);
  }
  for (const Path& path : paths) {
    std::ifstream in(path, std::ios::binary | std::ios::ate);
    const int64_t bytes = in.tellg(), all = ceil_div(bytes, kBlockBytes);
    const int64_t count = std::min(all, std::max<int64_t>(kBlocks / std::ssize(paths), 3));
    sums += fmt::format(" {}:", bytes);
    for (int64_t i = 0; i < count; ++i) {
      in.seekg(i * (all - 1) / std::max<int64_t>(count - 1, 1) * kBlockBytes).read(block.data(), kBlockBytes);
      sums += checksum_of({block.data(), static_cast<size_t>(in.gcount())});
    }
  }
  return checksum_of(sums);
}

}  // namespace

std::string describe_files(const Dataset& data) {
  return fmt::format("{} of {}", counted(std::ssize(data.files()), "file"), counted(data.bytes(), "byte"));
}

DataOrder order_of(const Dataset* data, const FeedOptions& feeding) {
  if (data == nullptr) return {"random batches"};
  std::string way =
      feeding.shuffle_buffer > 0 ? fmt::format("shuffled whole with the seed {}", feeding.seed) : "in order";
  if (data->holdout)
    way += fmt::format(", less the share of {} that the seed {} holds out", data->holdout->share, feeding.seed);
  return {describe_files(*data), way};
}

std::string PlaceKeeper::take_up(const Encoder* encoder, const FeedOptions& feeding) {
  const Dataset* data = encoder != nullptr ? &encoder->data() : nullptr;
  const RunPosition before = position_;
  position_.order = order_of(data, feeding);
  position_.files = runtime_.share(data != nullptr && runtime_.process() == 0 ? fingerprint_of(*data) : "")[0];
  const auto& [old_files, old_way] = before.order;
  const auto& [files, way] = position_.order;
  const bool has_same_files = old_files == files && (before.files.empty() || before.files == position_.files);
  const bool has_read = before.epoch > 0 || before.sample > 0;
  if (has_read && has_same_files && old_way == way) return "";

  // As when the row that stopped the run has been corrected.
  if (data != nullptr && old_way == way && before.epoch == 0 && before.sample > 0 && starts_alike(*encoder, feeding)) {
    return fmt::format("The data has changed, but still starts with the {} that this run has had, so it goes on there.",
                       counted(before.sample, "sample"));
  }
  position_.sample = 0;
  position_.digest = 0;
  if (!has_same_files) position_.epoch = 0;
  if (old_files.empty() || (!has_read && before.order == position_.order)) return "";
  if (data == nullptr) return fmt::format("This run read {}, and now reads random batches.", before.order.text());
  if (has_same_files) {
    return fmt::format(
        "This run read {}, and now reads them {}. So it goes on from the start of its epoch {}.{}", before.order.text(),
        way, before.epoch + 1,
        data->holdout ? " Rows that it has trained on may now be held out, which flatters the metrics." : "");
  }
  return fmt::format(
      "This run read {}, and now reads other data: {}. It starts that from its beginning, and counts the epochs anew.",
      before.order.text(), position_.order.text());
}

void PlaceKeeper::advance(const FedBatch& fed) {
  if (position_.epoch == 0) unsettled_ += digest_of(fed.samples.batch, position_.sample, fed.samples.batch.samples);
  position_.epoch = fed.next_epoch;
  position_.sample = fed.next_sample;
}

void PlaceKeeper::settle() { position_.digest += sum_over_processes(std::exchange(unsettled_, 0)); }

std::uint64_t PlaceKeeper::digest_of(const Batch& batch, int64_t before, int64_t count) const {
  // A sum over the samples, so it is the same however they are cut into batches and shares.
  std::uint64_t sum = 0;
  std::vector<double> values;
  for (int64_t row = own_.start; row < std::min(own_.stop, count); ++row) {
    if (before + row >= kDigestedFirst && (before + row) % kDigestedEvery != 0) continue;
    values = {static_cast<double>(before + row)};
    for (const int64_t input : batch.inputs()) {
      for (int64_t column = 0; column < batch.width(input); ++column) values.push_back(batch.get(input, row, column));
    }
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
    sum += std::stoull(checksum_of(bytes), nullptr, 16);
  }
  return sum;
}

std::uint64_t PlaceKeeper::sum_over_processes(std::uint64_t own) const {
  std::uint64_t sum = 0;
  for (const Sizes& each : share_numbers(runtime_, {std::bit_cast<int64_t>(own)}))
    sum += std::bit_cast<std::uint64_t>(each[0]);
  return sum;
}

bool PlaceKeeper::starts_alike(const Encoder& encoder, FeedOptions feeding) {
  feeding.epochs = 1;
  feeding.batches = ceil_div(position_.sample, encoder.data().model().batch);
  std::uint64_t digest = 0;
  int64_t read = 0;
  bool has_ended = false;
  in_all_processes(runtime_, [&] {
    Feed feed(encoder, feeding);
    while (const std::optional<FedBatch> fed = feed.next()) {
      const Batch& batch = fed->samples.batch;
      digest += digest_of(batch, read, std::min(batch.samples, position_.sample - read));
      read += batch.samples;
      has_ended = fed->ends_epoch();
    }
  });
  if (sum_over_processes(digest) != position_.digest || read < position_.sample) return false;
  if (has_ended && read == position_.sample) {
    position_.epoch = 1;
    position_.sample = 0;
  }
  return true;
}

}  // namespace shardwright
