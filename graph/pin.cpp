#include "graph/pin.h"

namespace shardwright {

Pin read_pin(const Field& field) {
  // Shardwright's words first, and then those of MindSpore and TorchRec.
  static const Choices<PinKind> kWords = {
      {"auto", PinKind::Auto},
      {"replicated", PinKind::Replicated},
      {"table", PinKind::Table},
      {"row", PinKind::Row},
      {"column", PinKind::Column},
      {"batch_slice", PinKind::Replicated},
      {"table_row_slice", PinKind::Row},
      {"table_column_slice", PinKind::Column},
      {"data_parallel", PinKind::Replicated},
      {"table_wise", PinKind::Table},
      {"row_wise", PinKind::Row},
      {"column_wise", PinKind::Column},
  };
  if (!field.is_object()) return {.kind = field.choice(kWords)};
  field.allow_keys({"row_parts", "column_parts", "devices", "exchange", "storage", "cache_rows"});
  Pin pin{.kind = PinKind::Grid};
  if (const auto parts = field.optional("row_parts")) pin.row_parts = parts->integer(1, kMostDevices);
  if (const auto parts = field.optional("column_parts")) pin.column_parts = parts->integer(1, kMostDevices);
  if (const auto devices = field.optional("devices")) {
    pin.devices = devices->integers(0, kMostDevices - 1);
    if (pin.devices.empty()) devices->refuse("list a device for each cell, or leave it out");
  }
  if (const auto exchange = field.optional("exchange")) pin.exchange = exchange->choice(pinnable_exchanges());
  const bool is_grid = pin != Pin{.kind = PinKind::Grid};
  if (const auto storage = field.optional("storage")) pin.storage = storage->choice(storage_kinds());
  if (const auto rows = field.optional("cache_rows")) {
    if (pin.storage != StorageKind::Host) rows->refuse(R"(only a table with "storage": "host" has a cache; add that)");
    pin.cache_rows = rows->integer(1, kInt64Max);
  }
  if (pin.storage && !is_grid) pin.kind = PinKind::Auto;
  return pin;
}

}  // namespace shardwright
