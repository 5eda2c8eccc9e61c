#include "importers/hugectr/reader.h"

#include <algorithm>
#include <cmath>

#include "graph/layers/blocks.h"
#include "graph/loading/declarations.h"
#include "graph/loading/load.h"

namespace shardwright::importers::hugectr {
namespace {

std::vector<Field> one_or_many(const Field& field) { return field.is_list() ? field.items() : std::vector{field}; }

}  // namespace

Json Reader::read(std::optional<int64_t> batch) && {
  notes_.add_unread("the file", root_, {"solver", "optimizer", "layers"});
  read_solver(batch);
  if (const auto optimizer = root_.optional("optimizer"))
    optimizer_ = read_hugectr_optimizer(*optimizer, "optimizer", nullptr, notes_);
  int64_t index = 0;
  for (const Field& layer : root_.required("layers").items()) read_layer(layer, index++);
  if (last_.empty()) root_.required("layers").refuse("list a Data layer, and the layers that compute from it");
  for (const auto& unread : slots_)
    notes_.add("sparse " + quote(unread.first), "left out, since no embedding reads it");
  if (!model_.contains("outputs")) model_["outputs"] = Names{last_};
  if (!model_.contains("loss")) notes_.add("the file", "it lacks a loss or an optimizer, so the model only predicts");
  return std::move(model_);
}

void Reader::read_solver(std::optional<int64_t> batch) {
  Json none = Json::object();
  const Field solver = root_.optional("solver").value_or(Field(none, root_.place()));
  if (const auto size = solver.optional("batchsize"); size && !batch) batch = size->integer(1, kLargestBatch);
  model_ = empty_model(root_.place(), batch, notes_);
  if (const auto seed = solver.optional("seed")) model_["seed"] = seed->integer(0, kInt64Max);
  if (const auto policy = solver.optional("lr_policy")) read_enum(*policy, {"fixed"});
  if (const auto type = solver.optional("input_key_type")) wide_ids_ = read_enum(*type, {"I32", "I64"}) == 1;
  if (const auto hosts = solver.optional("gpu")) {
    gpus_ = 0;
    for (const Field& host : one_or_many(*hosts)) gpus_ += std::ssize(one_or_many(host));
    if (gpus_ == 0) hosts->refuse("list at least one GPU, since the sizes of tables depend on their number");
  }
  notes_.add_unread("solver", solver, {"batchsize", "seed", "lr_policy", "input_key_type"});
}

void Reader::read_layer(const Field& layer, int64_t index) {
  static const Choices<void (Reader::*)()> kLayers = {
      {"Data", &Reader::data},
      {"DistributedSlotSparseEmbeddingHash", &Reader::embedding},
      {"LocalizedSlotSparseEmbeddingHash", &Reader::embedding},
      {"LocalizedSlotSparseEmbeddingOneHot", &Reader::embedding},
      {"HybridSparseEmbedding", &Reader::embedding},
      {"InnerProduct", &Reader::inner_product},
      {"FusedInnerProduct", &Reader::inner_product},
      {"MLP", &Reader::mlp},
      {"Interaction", &Reader::interaction},
      {"MultiCross", &Reader::multi_cross},
      {"FmOrder2", &Reader::fm_order2},
      {"WeightMultiply", &Reader::weight_multiply},
      {"Multiply", &Reader::weight_multiply},
      {"Reshape", &Reader::reshape},
      {"Slice", &Reader::slice},
      {"Concat", &Reader::concat},
      {"ReduceSum", &Reader::reduce},
      {"ReduceMean", &Reader::reduce},
      {"Add", &Reader::combine},
      {"Sub", &Reader::combine},
      {"ElementwiseMultiply", &Reader::combine},
      {"DotProduct", &Reader::combine},
      {"ReLU", &Reader::activation},
      {"Sigmoid", &Reader::activation},
      {"Dropout", &Reader::dropout},
      {"Cast", &Reader::cast},
      {"BinaryCrossEntropyLoss", &Reader::loss},
  };
  where_ = fmt::format("layers[{}]", index);
  if (const auto name = layer.at(root_.place() + ": " + where_).optional("name")) where_ += " " + quote(name->text());
  layer_ = layer.at(root_.place() + ": " + where_);
  read_ = {"name", "type", "bottom", "top"};
  const auto& [type, convert] = kLayers[read_enum(layer_.required("type"), words_of(kLayers))];
  type_ = type;
  top_ = type == "Data" ? "" : items_of("top")[0].text();
  (this->*convert)();
  notes_.add_unread(where_, layer_, read_);
}

std::optional<Field> Reader::optional(const std::string& key) { return layer_.optional(read_.emplace_back(key)); }

Field Reader::required(const std::string& key) { return layer_.required(read_.emplace_back(key)); }

Field Reader::settings(const std::string& key, const Names& keys) {
  notes_.add_unread(where_, required(key), keys);
  return layer_.required(key);
}

std::vector<Field> Reader::items_of(const std::string& key) const {
  std::vector<Field> items = one_or_many(layer_.required(key));
  if (items.empty()) layer_.required(key).refuse("name a tensor");
  return items;
}

void Reader::refuse_bottoms(const std::vector<Tensor>& tensors, std::string_view need) const {
  const Names shapes = collect(tensors, [](const Tensor& tensor) { return format_shape(tensor.shape); });
  layer_.required("bottom").refuse(
      fmt::format("for one sample that is {}, and {} needs {}", list_words(shapes, "and"), type_, need));
}

std::vector<Tensor> Reader::bottoms() const {
  std::vector<Tensor> found;
  for (const Field& name : items_of("bottom")) {
    if (!tensors_.contains(name.text())) {
      const Names known = collect(tensors_, [](const auto& entry) { return entry.first; });
      name.refuse("no earlier layer has a dense top of that name; " + suggest(name.text(), known));
    }
    found.push_back(tensors_.at(name.text()));
  }
  return found;
}

Tensor Reader::bottom(bool flat) const {
  const std::vector<Tensor> all = bottoms();
  if (std::ranges::count(all, all[0].name, &Tensor::name) < std::ssize(all)) refuse_bottoms(all, "one tensor");
  if (flat && all[0].shape.size() != 2) refuse_bottoms(all, "two axes, so put a Reshape before it");
  return all[0];
}

void Reader::define(const Field& top, const Tensor& tensor) {
  if (std::ranges::max(tensor.shape) > kLargestWidth)
    top.refuse(fmt::format("it has an axis above the limit of {}, so use smaller sizes", format_count(kLargestWidth)));
  if (!tensors_.emplace(top.text(), tensor).second) top.refuse("an earlier top has that name, so rename one");
  if (type_ != "Data") last_ = tensor.name;
}

void Reader::result(const std::string& name, const Sizes& shape) {
  for (const Field& top : items_of("top")) define(top, {name, shape});
}

std::string Reader::node(const std::string& suffix, const std::string& op, const Json& inputs, const Json& attributes) {
  Json& nodes = model_["nodes"];
  if (std::ssize(nodes) >= kMostDeclarations)
    bad_input(layer_.place(), "this passes the limit of {} nodes; use fewer layers", format_count(kMostDeclarations));
  nodes.push_back({{"name", top_ + suffix}, {"op", op}});
  if (!inputs.is_null()) nodes.back()["inputs"] = inputs.is_array() ? inputs : Json::array({inputs});
  if (!attributes.is_null()) nodes.back().update(attributes);
  return top_ + suffix;
}

std::string Reader::reshaped(const std::string& suffix, const std::string& input, const Sizes& shape) {
  Json sizes = shape;
  sizes[0] = shape[0] == 1 ? Json("batch") : Json(-1);
  return node(suffix, "reshape", input, {{"shape", sizes}});
}

std::string Reader::parameter(const std::string& suffix, const Sizes& shape, const Json& initializer) {
  return node(suffix, "parameter", {}, {{"shape", shape}, {"initializer", initializer}});
}

Reader::Start Reader::read_start(const std::optional<Field>& field, Start usual) {
  const Choices<Start> starts = {{"Default", usual},
                                 {"Uniform", Uniform},
                                 {"XavierNorm", XavierNorm},
                                 {"XavierUniform", XavierUniform},
                                 {"Zero", Zero}};
  return field ? starts[read_enum(*field, words_of(starts))].second : usual;
}

Json Reader::initializer(Start start, int64_t in, int64_t out) {
  const auto fans = static_cast<double>(in + out);
  // HugeCTR widens its normal to make up for a cut at two deviations, and then draws without the cut.
  constexpr double kTruncatedDeviation = 0.87962566;
  if (start == Zero) return {{"type", "constant"}, {"value", 0}};
  if (start == XavierNorm) return normal_with(std::sqrt(2 / fans) / kTruncatedDeviation);
  return uniform_within(start == Uniform ? 1 / fans : std::sqrt(6 / fans));
}

}  // namespace shardwright::importers::hugectr

namespace shardwright::importers {

Json read_hugectr(const Field& root, const ImportOptions& options, Notes& notes) {
  return hugectr::Reader(root, notes).read(options.batch);
}

}  // namespace shardwright::importers
