// HugeCTR's Data layer and embeddings, as inputs, tables and lookups.

#include <algorithm>
#include <cmath>

#include "graph/layers/blocks.h"
#include "graph/loading/declarations.h"
#include "importers/hugectr/reader.h"

namespace shardwright::importers::hugectr {
namespace {

std::string capacity_key(const Field& field) {
  for (const char* key : {"max_vocabulary_size_global", "vocabulary_size", "max_vocabulary_size_per_gpu",
                          "workspace_size_per_gpu_in_mb"}) {
    if (field.optional(key)) return key;
  }
  field.refuse("add slot_size_array, max_vocabulary_size_per_gpu or workspace_size_per_gpu_in_mb to size the table");
}

}  // namespace

void Reader::data() {
  for (const std::string part : {"label", "dense"}) {
    const Field field = settings(part, {"top", part + "_dim"});
    const int64_t width = field.required(part + "_dim").integer(0, kLargestWidth);
    if (width == 0) continue;
    const std::string name = field.required("top").text();
    define(field.required("top"), {name, {1, width}});
    append_member(model_["inputs"], name, {{"dtype", "float32"}, {"shape", {"batch", width}}});
  }
  const std::optional<Field> sizes = optional("slot_size_array");
  const Sizes rows = sizes ? sizes->integers(0, kMostElements) : Sizes{};
  int64_t count = 0;
  for (const Field& sparse : required("sparse").items()) {
    Slots slots{bag_lengths(sparse), {}};
    const int64_t first = std::exchange(count, count + std::ssize(slots.lengths));
    if (count > kMostDeclarations) sparse.required("slot_num").refuse("that is too many slots in all, so use fewer");
    if (count <= std::ssize(rows)) slots.rows.assign(rows.begin() + first, rows.begin() + count);
    // A size of 0 adds no offset, so slots may share keys.
    if (std::ranges::count(slots.rows, 0) > 0) {
      slots.rows.clear();
      notes_.add(where_, "left out the part of \"slot_size_array\" that has a size of 0");
    }
    if (!slots_.emplace(sparse.required("top").text(), slots).second)
      sparse.required("top").refuse("an earlier top has that name, so rename one");
  }
  if (!rows.empty() && count != std::ssize(rows)) sizes->refuse("give a size for each of " + counted(count, "slot"));
}

Sizes Reader::bag_lengths(const Field& sparse) {
  notes_.add_unread(where_ + ", in sparse", sparse,
                    {"top", "slot_num", "nnz_per_slot", "max_nnz", "max_feature_num_per_sample"});
  const int64_t count = sparse.required("slot_num").integer(1, kMostDeclarations);
  const std::optional<Field> total = sparse.optional("max_feature_num_per_sample");
  const std::string key = sparse.optional("max_nnz") ? "max_nnz" : "nnz_per_slot";
  Sizes lengths;
  if (total && !sparse.optional(key)) {
    lengths.assign(count, ceil_div(total->integer(1, kLargestWidth), count));
    if (count > 1) {
      notes_.add(where_, fmt::format("{} limits a sample's ids and not a slot's, so bags of {} are assumed; "
                                     "\"max_nnz\" sets them",
                                     quote(sparse.required("top").text()), lengths[0]));
    }
  } else if (const Field given = sparse.required(key); given.is_list()) {
    lengths = given.integers(1, kLargestWidth);
    if (std::ssize(lengths) != count) given.refuse("give one number, or one for each of " + counted(count, "slot"));
  } else {
    lengths.assign(count, given.integer(1, kLargestWidth));
  }
  return lengths;
}

int64_t Reader::capacity(const Field& field, int64_t dim, const Json& optimizer) {
  const std::string key = capacity_key(field);
  const int64_t size = field.required(key).integer(1, kMostElements);
  if (!key.starts_with("workspace")) return product({size, key.ends_with("per_gpu") ? gpus_ : 1});
  const std::string type = optimizer.is_null() ? "sgd" : optimizer["type"].get<std::string>();
  const int64_t copies = type == "sgd" ? 1 : type == "adam" ? 3 : 2;
  notes_.add(where_, "the rows are as many as the workspace holds with the optimizer's state");
  return product({product({size, 1 << 20}) / (4 * dim * copies), gpus_});
}

void Reader::embedding() {
  const Field field = required("sparse_embedding_hparam");
  const Field ids = items_of("bottom")[0];
  auto entry = slots_.extract(ids.text());
  if (entry.empty() || items_of("bottom").size() > 1)
    required("bottom").refuse("name one sparse top of the Data layer, which no other embedding reads");
  auto& [lengths, rows] = entry.mapped();
  const int64_t count = std::ssize(lengths), dim = field.required("embedding_vec_size").integer(1, kLargestWidth);
  const Field combiner = field.required("combiner");
  const bool mean = combiner.is_number() ? combiner.integer(0, 1) == 1 : read_enum(combiner, {"sum", "mean"}) == 1;

  Json optimizer = optimizer_;
  if (const auto own = optimizer_.is_null() ? std::nullopt : optional("optimizer"))
    optimizer = read_hugectr_optimizer(*own, where_, &optimizer_["learning_rate"], notes_);
  const std::optional<Field> sizes = field.optional("slot_size_array");
  const bool sized = sizes && !sizes->items().empty();
  if (sized) {
    const Sizes own = sizes->integers(1, kMostElements);
    if (std::ssize(own) != count) sizes->refuse("give a size for each of " + counted(count, "slot"));
    if (rows.empty()) notes_.add(where_, "each slot's ids count from 0, so take the slots' offsets off the keys");
    if (rows.empty()) rows = own;
    if (rows != own) notes_.add(where_, "left out its \"slot_size_array\" for the Data layer's, which the keys follow");
  }
  Names keys = {"embedding_vec_size", "combiner", "slot_size_array"};
  if (rows.empty()) keys.push_back(capacity_key(field));
  notes_.add_unread(where_, field, keys);
  notes_.add(where_, "left out the placement on GPUs; compile searches for one");

  const auto lookup = [&](const std::string& suffix, const std::string& input, const Json& shape, int64_t size) {
    const bool scaled = sized && !type_.starts_with("Distributed");
    Json table = {{"rows", size}, {"dim", dim}, {"initializer", uniform_within(scaled ? 1 / std::sqrt(size) : 0.05)}};
    if (optimizer != optimizer_) table["optimizer"] = optimizer;
    append_member(model_["tables"], top_ + suffix, table);
    append_member(model_["inputs"], input,
                  {{"dtype", wide_ids_ || size > kInt32Max ? "int64" : "int32"}, {"shape", shape}});
    return node(suffix, "embedding_bag", input, {{"table", top_ + suffix}, {"combiner", mean ? "mean" : "sum"}});
  };
  if (rows.empty()) {
    notes_.add(where_, "left out the hash table: an id is a row, unless its input gets a \"source\" with a vocabulary");
    lookup("", ids.text(), {"batch", count, std::ranges::max(lengths)}, capacity(field, dim, optimizer));
  } else {
    Names slots;
    for (int64_t i = 0; i < count; ++i) {
      const std::string suffix = fmt::format("_{}", i);
      slots.push_back(lookup(suffix, ids.text() + suffix, {"batch", lengths[i]}, rows[i]));
    }
    node("", "stack", slots, {{"axis", 1}});
  }
  result(top_, {1, count, dim});
}

}  // namespace shardwright::importers::hugectr
