// HugeCTR's JSON models, layer by layer. A node has the name of the `top` that it computes.

#include <algorithm>
#include <cmath>
#include <map>

#include "graph/declarations.h"
#include "graph/layers/blocks.h"
#include "graph/load.h"
#include "importers/importers.h"

namespace shardwright::importers {
namespace {

struct Tensor {
  std::string name;  ///< Ours. A `top` that only copies a tensor has that tensor's.
  Sizes shape;       ///< The first size counts the rows of one sample.

  int64_t width() const { return shape.back(); }
};

/// One entry of the Data layer's `sparse`.
struct Slots {
  Sizes lengths;  ///< The bag of each slot.
  Sizes rows;     ///< Of each slot, where the Data layer gives them.
};

std::vector<Field> one_or_many(const Field& field) { return field.is_list() ? field.items() : std::vector{field}; }

class Reader {
 public:
  Reader(const Field& root, Notes& notes) : root_(root), layer_(root), notes_(notes) {}

  Json read(std::optional<int64_t> batch) && {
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

 private:
  void read_solver(std::optional<int64_t> batch) {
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

  void read_layer(const Field& layer, int64_t index) {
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

  // Reading the current layer.

  std::optional<Field> optional(const std::string& key) { return layer_.optional(read_.emplace_back(key)); }
  Field required(const std::string& key) { return layer_.required(read_.emplace_back(key)); }

  /// A member that is an object, of which `keys` are going to be read.
  Field settings(const std::string& key, const Names& keys) {
    notes_.add_unread(where_, required(key), keys);
    return layer_.required(key);
  }

  std::vector<Field> items_of(const std::string& key) const {
    std::vector<Field> items = one_or_many(layer_.required(key));
    if (items.empty()) layer_.required(key).refuse("name a tensor");
    return items;
  }

  [[noreturn]] void refuse_bottoms(const std::vector<Tensor>& tensors, std::string_view need) const {
    Names shapes;
    for (const Tensor& tensor : tensors) shapes.push_back(format_shape(tensor.shape));
    layer_.required("bottom").refuse(
        fmt::format("for one sample that is {}, and {} needs {}", list_words(shapes, "and"), type_, need));
  }

  std::vector<Tensor> bottoms() const {
    std::vector<Tensor> found;
    for (const Field& name : items_of("bottom")) {
      if (!tensors_.contains(name.text())) {
        Names known;
        for (const auto& entry : tensors_) known.push_back(entry.first);
        name.refuse("no earlier layer has a dense top of that name; " + suggest(name.text(), known));
      }
      found.push_back(tensors_.at(name.text()));
    }
    return found;
  }

  Tensor bottom(bool flat = false) const {
    const std::vector<Tensor> all = bottoms();
    if (std::ranges::count(all, all[0].name, &Tensor::name) < std::ssize(all)) refuse_bottoms(all, "one tensor");
    if (flat && all[0].shape.size() != 2) refuse_bottoms(all, "two axes, so put a Reshape before it");
    return all[0];
  }

  void define(const Field& top, const Tensor& tensor) {
    if (std::ranges::max(tensor.shape) > kLargestWidth)
      top.refuse(
          fmt::format("it has an axis above the limit of {}, so use smaller sizes", format_count(kLargestWidth)));
    if (!tensors_.emplace(top.text(), tensor).second) top.refuse("an earlier top has that name, so rename one");
    if (type_ != "Data") last_ = tensor.name;
  }

  /// Fused layers list further tops and bottoms, which only pass buffers for the backward pass.
  void result(const std::string& name, const Sizes& shape) {
    for (const Field& top : items_of("top")) define(top, {name, shape});
  }

  // Writing nodes.

  std::string node(const std::string& suffix, const std::string& op, const Json& inputs, const Json& attributes = {}) {
    Json& nodes = model_["nodes"];
    if (std::ssize(nodes) >= kMostDeclarations)
      bad_input(layer_.place(), "this passes the limit of {} nodes; use fewer layers", format_count(kMostDeclarations));
    nodes.push_back({{"name", top_ + suffix}, {"op", op}});
    if (!inputs.is_null()) nodes.back()["inputs"] = inputs.is_array() ? inputs : Json::array({inputs});
    if (!attributes.is_null()) nodes.back().update(attributes);
    return top_ + suffix;
  }

  std::string reshaped(const std::string& suffix, const std::string& input, const Sizes& shape) {
    Json sizes = shape;
    sizes[0] = shape[0] == 1 ? Json("batch") : Json(-1);
    return node(suffix, "reshape", input, {{"shape", sizes}});
  }

  std::string parameter(const std::string& suffix, const Sizes& shape, const Json& initializer) {
    return node(suffix, "parameter", {}, {{"shape", shape}, {"initializer", initializer}});
  }

  enum Start { Default, Uniform, XavierNorm, XavierUniform, Zero };

  static Json initializer(const std::optional<Field>& field, Start usual, int64_t in, int64_t out) {
    size_t start = field ? read_enum(*field, {"Default", "Uniform", "XavierNorm", "XavierUniform", "Zero"}) : 0;
    if (start == Default) start = usual;
    const auto fans = static_cast<double>(in + out);
    constexpr double kTruncatedDeviation = 0.87962566;
    if (start == Zero) return {{"type", "constant"}, {"value", 0}};
    if (start == XavierNorm)
      return {{"type", "truncated_normal"}, {"stddev", std::sqrt(2 / fans) / kTruncatedDeviation}};
    return uniform_within(start == Uniform ? 1 / fans : std::sqrt(6 / fans));
  }

  void note_biases() {
    notes_.add(where_, "the biases start from the distribution of their weights, not from their own");
  }

  // The layers.

  void data() {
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

  Sizes bag_lengths(const Field& sparse) {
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

  static std::string capacity_key(const Field& field) {
    for (const char* key : {"max_vocabulary_size_global", "vocabulary_size", "max_vocabulary_size_per_gpu",
                            "workspace_size_per_gpu_in_mb"}) {
      if (field.optional(key)) return key;
    }
    field.refuse("add slot_size_array, max_vocabulary_size_per_gpu or workspace_size_per_gpu_in_mb to size the table");
  }

  /// The keys that a hash table has room for, on all GPUs.
  int64_t capacity(const Field& field, int64_t dim, const Json& optimizer) {
    const std::string key = capacity_key(field);
    const int64_t size = field.required(key).integer(1, kMostElements);
    if (!key.starts_with("workspace")) return product({size, key.ends_with("per_gpu") ? gpus_ : 1});
    const std::string type = optimizer.is_null() ? "sgd" : optimizer["type"].get<std::string>();
    const int64_t copies = type == "sgd" ? 1 : type == "adam" ? 3 : 2;
    notes_.add(where_, "the rows are as many as the workspace holds with the optimizer's state");
    return product({product({size, 1 << 20}) / (4 * dim * copies), gpus_});
  }

  /// A table for each slot where the slots' sizes are known, and otherwise one for all.
  void embedding() {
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
      if (rows != own)
        notes_.add(where_, "left out its \"slot_size_array\" for the Data layer's, which the keys follow");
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
      notes_.add(where_,
                 "left out the hash table: an id is a row, unless its input gets a \"source\" with a vocabulary");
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

  /// Its parameters are named after `suffix`. With a ReLU, the result has `.relu` added.
  Tensor linear(const std::string& suffix, Tensor x, const Field& units, const Field& settings, bool bias, bool relu) {
    const int64_t width = units.integer(1, kLargestWidth);
    Json attributes = {{"units", width},
                       {"initializer", initializer(settings.optional("weight_init"), XavierNorm, x.width(), width)}};
    if (bias) note_biases();
    if (!bias) attributes["bias"] = false;
    x.name = node(suffix, "linear", x.name, attributes);
    if (relu) x.name = node(suffix + ".relu", "relu", x.name);
    x.shape.back() = width;
    return x;
  }

  static bool is_relu(const std::optional<Field>& field) { return !field || read_enum(*field, {"Relu", "None"}) == 0; }

  void inner_product() {
    const Field field = settings("fc_param", {"num_output", "weight_init"});
    const bool relu = type_ == "FusedInnerProduct" && is_relu(optional("activation"));
    const Tensor y = linear("", bottom(), field.required("num_output"), field, true, relu);
    result(y.name, y.shape);
  }

  void mlp() {
    const Field field =
        settings("mlp_param", {"num_outputs", "activation", "activations", "use_bias", "biases", "weight_init"});
    const std::vector<Field> widths = field.required("num_outputs").items();
    if (widths.empty()) field.required("num_outputs").refuse("list the width of each layer");
    const auto of_layer = [&](size_t i, const std::string& each, const std::string& all) -> std::optional<Field> {
      const std::vector<Field> items = field.optional(each) ? field.required(each).items() : std::vector<Field>{};
      if (items.empty()) return field.optional(all);
      if (items.size() != widths.size()) field.required(each).refuse("give one for each of num_outputs");
      return items[i];
    };
    Tensor x = bottom();
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::optional<Field> bias = of_layer(i, "biases", "use_bias");
      x = linear(fmt::format(".{}", i), x, widths[i], field, !bias || bias->boolean(),
                 is_relu(of_layer(i, "activations", "activation")));
    }
    result(x.name, x.shape);
  }

  /// The dense vector, the products (1,0), (2,0), (2,1), ... of it and the slots, and one column of zeros.
  void interaction() {
    const std::vector<Tensor> in = bottoms();
    if (in.size() != 2 || in[1].shape.size() != 3 || in[0].shape != Sizes{in[1].shape[0], in[1].width()})
      refuse_bottoms(in, "a dense vector, and then an embedding of the same width");
    const std::string pairs = node(".pairs", "dot_interaction", Names{in[0].name, in[1].name}, {{"triangle", "lower"}});
    const std::string zero = node(".zero", "constant", {}, {{"value", 0}});
    const std::string padding = node(".padding", "broadcast", zero, {{"shape", {"batch", 1}}});
    const int64_t slots = in[1].shape[1];
    result(node("", "concat", Names{in[0].name, pairs, padding}, {{"axis", 1}}),
           {1, in[0].width() + slots * (slots + 1) / 2 + 1});
  }

  /// x ← x₀·(x·w) + b + x with a vector w, or with `projection_dim` our `cross`.
  void multi_cross() {
    const Field field = settings("mc_param", {"num_layers", "projection_dim", "weight_init", "bias_init"});
    const Tensor first = bottom(true);
    const int64_t count = field.required("num_layers").integer(1, kMostLayers), width = first.width();
    const int64_t rank =
        field.optional("projection_dim") ? field.required("projection_dim").integer(0, kLargestWidth) : 0;
    const Json weights =
        initializer(field.optional("weight_init"), rank > 0 ? XavierNorm : XavierUniform, width, width);
    const Json biases = initializer(field.optional("bias_init"), Zero, 0, width);
    std::string x = first.name;
    if (rank > 0) {
      note_biases();
      x = node("", "cross", x, {{"layers", count}, {"rank", rank}, {"initializer", weights}});
    }
    for (int64_t i = 0; rank == 0 && i < count; ++i) {
      const std::string layer = fmt::format(".{}", i);
      const std::string gate =
          node(layer + ".gate", "matmul", Names{x, parameter(layer + ".weight", {width, 1}, weights)});
      const std::string crossed = node(layer + ".crossed", "mul", Names{first.name, gate});
      const std::string biased =
          node(layer + ".biased", "add", Names{crossed, parameter(layer + ".bias", {width}, biases)});
      x = node(i + 1 < count ? layer : "", "add", Names{biased, x});
    }
    result(x, first.shape);
  }

  /// ((Σ v)² - Σ v²) / 2 over the slots, for each column. Our `fm` also sums the columns.
  void fm_order2() {
    const Tensor x = bottom(true);
    const int64_t dim = required("out_dim").integer(1, kLargestWidth);
    if (x.width() % dim != 0)
      required("out_dim").refuse(fmt::format("it must divide the bottom's width, {}", x.width()));
    const std::string slots = reshaped(".slots", x.name, {x.shape[0], x.width() / dim, dim});
    const Json over_slots = {{"axes", Sizes{1}}};
    const std::string sum = node(".sum", "reduce_sum", slots, over_slots);
    const std::string all = node(".square_of_sum", "mul", Names{sum, sum});
    const std::string own =
        node(".sum_of_squares", "reduce_sum", node(".squares", "mul", Names{slots, slots}), over_slots);
    result(node("", "mul", {node(".twice", "sub", Names{all, own}), 0.5}), {x.shape[0], dim});
  }

  /// Each column of x scales a vector of its own.
  void weight_multiply() {
    const Tensor x = bottom(true);
    const Sizes dims = required("weight_dims").integers(1, kLargestWidth);
    if (dims.size() != 2 || dims[0] != x.width())
      required("weight_dims").refuse(fmt::format("give the bottom's width, {}, and a vector's size", x.width()));
    const Sizes shape = {x.shape[0], product(dims)};
    const std::string weight =
        parameter(".weight", dims, initializer(optional("weight_init"), XavierUniform, dims[0], shape[1]));
    const std::string columns = reshaped(".columns", x.name, {x.shape[0], dims[0], 1});
    result(reshaped("", node(".vectors", "mul", Names{columns, weight}), shape), shape);
  }

  void reshape() {
    Tensor x = bottom();
    if (const auto selected = optional("selected"); selected && !selected->items().empty()) {
      if (x.shape.size() != 3) refuse_bottoms({x}, "slots to select from");
      const Sizes slots = selected->integers(0, x.shape[1] - 1);
      x = {node(".selected", "take", x.name, {{"axis", 1}, {"indices", slots}}),
           {x.shape[0], std::ssize(slots), x.width()}};
    }
    if (const auto shape = optional("shape")) shape->refuse("write it as leading_dim and time_step");
    const auto size = [&](const std::string& key) {
      return optional(key) ? required(key).integer(0, kLargestWidth) : 0;
    };
    const int64_t total = product(x.shape), width = size("leading_dim"), steps = size("time_step");
    Sizes shape = {1, width > 0 ? width : total / x.shape[0]};
    if (steps > 0) shape.insert(shape.begin() + 1, steps);
    if (total % product(shape) != 0) {
      required(steps > 0 ? "time_step" : "leading_dim")
          .refuse(fmt::format("a sample has {}, so choose sizes that divide that", counted(total, "element")));
    }
    shape[0] = total / product(shape);
    result(reshaped("", x.name, shape), shape);
  }

  void slice() {
    const Tensor x = bottom();
    const std::vector<Field> tops = items_of("top"), ranges = required("ranges").items();
    if (ranges.size() != tops.size()) required("ranges").refuse("give one range for each top");
    for (size_t i = 0; i < tops.size(); ++i) {
      const Sizes ends = ranges[i].integers(0, x.width());
      if (ends.size() != 2 || ends[0] >= ends[1]) ranges[i].refuse("give a start, and a larger stop");
      Tensor part = x;
      part.shape.back() = ends[1] - ends[0];
      top_ = tops[i].text();
      if (part.shape != x.shape)
        part.name = node("", "slice", x.name, {{"index", fmt::format("..., {}:{}", ends[0], ends[1])}});
      define(tops[i], part);
    }
  }

  void concat() {
    const std::vector<Tensor> in = bottoms();
    Sizes shape = in[0].shape;
    const int64_t axis = optional("axis") ? required("axis").integer(1, std::ssize(shape) - 1) : 1;
    Names names;
    int64_t total = 0;
    for (const Tensor& x : in) {
      if (x.shape.size() == shape.size()) total += shape[axis] = x.shape[axis];
      if (x.shape != shape) refuse_bottoms(in, fmt::format("equal shapes but for axis {}", axis));
      names.push_back(x.name);
    }
    shape[axis] = total;
    result(node("", "concat", names, {{"axis", axis}}), shape);
  }

  /// Never along the batch, of which HugeCTR would only cover one GPU's part.
  void reduce() {
    Tensor x = bottom();
    const int64_t axis = required("axis").integer(1, std::ssize(x.shape) - 1);
    x.shape[axis] = 1;
    const char* op = type_ == "ReduceSum" ? "reduce_sum" : "reduce_mean";
    result(node("", op, x.name, {{"axes", Sizes{axis}}, {"keepdims", true}}), x.shape);
  }

  void combine() {
    const std::vector<Tensor> in = bottoms();
    const bool subtracts = type_ == "Sub";
    if (in.size() < 2 || (subtracts && in.size() > 2) ||
        std::ranges::count(in, in[0].shape, &Tensor::shape) < std::ssize(in))
      refuse_bottoms(in, subtracts ? "two tensors of one shape" : "two or more tensors of one shape");
    std::string x = in[0].name;
    for (size_t i = 1; i < in.size(); ++i) {
      x = node(i + 1 < in.size() ? fmt::format(".{}", i) : "",
               subtracts        ? "sub"
               : type_ == "Add" ? "add"
                                : "mul",
               Names{x, in[i].name});
    }
    result(x, in[0].shape);
  }

  void activation() { result(node("", lower_case(type_), bottom().name), bottom().shape); }

  void dropout() {
    const double rate = optional("rate") ? required("rate").number(0, 1) : 0.5;
    result(node("", "dropout", bottom().name, {{"p", rate}}), bottom().shape);
  }

  void cast() {
    notes_.add(where_, "left out the cast, since everything is float32");
    result(bottom().name, bottom().shape);
  }

  void loss() {
    const std::vector<Tensor> in = bottoms();
    if (in.size() != 2 || in[0].shape != Sizes{1, 1} || in[1].shape != in[0].shape)
      refuse_bottoms(in, "one logit and one label");
    if (model_.contains("outputs"))
      required("type").refuse("only one loss can be imported, so add the others afterwards");
    model_["outputs"] = Names{node(".probability", "sigmoid", in[0].name)};
    last_ = node("", "bce_with_logits", Names{in[0].name, in[1].name});
    if (optimizer_.is_null()) return;
    model_.update({{"loss", top_}, {"optimizer", optimizer_}});
    if (const auto regularizer = optional("regularizer")) regularize(*regularizer);
  }

  /// L2 adds λ / batch · w to the gradient of every dense parameter.
  void regularize(const Field& regularizer) {
    read_enum(regularizer, {"L2"});
    if (gpus_ > 1)
      regularizer.refuse("its strength depends on the number of GPUs, so set a weight_decay afterwards instead");
    for (Json& table : model_["tables"]) table.emplace("optimizer", Json(optimizer_));
    model_["optimizer"]["weight_decay"] = required("lambda").number(0) / model_["batch"].get<double>();
    notes_.add(where_, "the regularizer became weight_decay: the same steps, but the reported loss lacks its term");
  }

  Field root_;
  Field layer_;
  Notes& notes_;
  Json model_;
  Json optimizer_;  ///< Null where the file has none.
  int64_t gpus_ = 1;
  bool wide_ids_ = false;
  std::map<std::string, Tensor> tensors_;  ///< By `top`.
  std::map<std::string, Slots> slots_;     ///< By `top`, until an embedding reads them.
  std::string last_;                       ///< The newest result.

  // Of the current layer.
  std::string where_;
  std::string type_;
  std::string top_;
  Names read_;
};

}  // namespace

Json read_hugectr(const Field& root, const ImportOptions& options, Notes& notes) {
  return Reader(root, notes).read(options.batch);
}

}  // namespace shardwright::importers
