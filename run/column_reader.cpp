#include "run/column_reader.h"

namespace shardwright {

ColumnReader::ColumnReader(const Model& model, const Batch& shape, const Learned& learned, Purpose purpose,
                           bool allow_out_of_range, MessageHandler on_message)
    : on_message_(std::move(on_message)),
      nodes_(purpose == Purpose::Loss ? model.forward_nodes() : model.graph.needed_for(model.output_nodes())),
      allow_out_of_range_(allow_out_of_range),
      data_(model, shape.inputs()),
      encoder_(data_, learned, shape, purpose, allow_out_of_range) {}

Samples ColumnReader::read(const BatchColumns& columns) {
  data_.in_memory = [&](const DataFile& file, const Wanted& wanted) {
    return columns.table != nullptr ? open_stream(columns.table, file, wanted)
                                    : open_arrays(columns.arrays, file, wanted);
  };
  Samples all = encoder_.room(0);
  Tally tally;
  data_.scan([&](Chunk chunk) {
    Samples part = encoder_.encode(chunk);
    if (!allow_out_of_range_) check_in_range(nodes_, data_, part, kOutOfRangeAdvice);
    return [&all, &tally, part = std::move(part), own = std::move(chunk.tally)] {
      tally.merge(own);
      all.batch.resize(all.batch.samples + part.batch.samples);
      all.batch.copy_rows(part.batch, 0, part.batch.samples, all.batch.samples);
      all.batch.samples += part.batch.samples;
      return true;
    };
  });
  warn_once(tally);
  return all;
}

void ColumnReader::warn_once(const Tally& tally) {
  for (const Note note : {Note::Rounded, Note::NoSuchIndex}) {
    const std::string line = tally.only(note).report().text;
    if (!line.empty() && warned_.insert(note).second)
      tell(on_message_, Remark::warning(std::string(trimmed(line.substr(0, line.find('\n'))))));
  }
}

}  // namespace shardwright
