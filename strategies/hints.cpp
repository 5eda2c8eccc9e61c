#include "strategies/hints.h"

#include <algorithm>
#include <map>
#include <set>

#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kMostMeshAxes = 2;

/// Finds what a key stands for: the name that it spells, or else all that it matches as a pattern.
class NameIndex {
 public:
  NameIndex(Names names, std::string noun) : names_(std::move(names)), noun_(std::move(noun)) {
    for (int64_t i = 0; i < std::ssize(names_); ++i) positions_.emplace(names_[i], i);
  }

  bool spells(const std::string& key) const { return positions_.contains(key); }

  Sizes find(const std::string& key, const std::string& place) const {
    if (spells(key)) return {positions_.at(key)};
    Sizes found = first_integers(std::ssize(names_));
    std::erase_if(found, [&](int64_t i) { return !matches_pattern(key, names_[i]); });
    if (found.empty()) {
      bad_input(place, "{} matches no {}; {}", quote(key), noun_,
                names_.empty() ? "the model has none, so leave it out" : suggest(key, names_));
    }
    return found;
  }

 private:
  Names names_;
  std::string noun_;
  std::map<std::string, int64_t> positions_;
};

/// The members of `tables` or `tensors`, each with its own place. Names come first, since they beat patterns.
std::vector<std::pair<std::string, Field>> entries(const Field& file, const std::string& section,
                                                   const NameIndex& index) {
  const std::optional<Field> all = file.optional(section);
  if (!all) return {};
  std::vector<std::pair<std::string, Field>> found = all->members();
  std::erase_if(found, [](const auto& entry) { return entry.second.is_null(); });
  for (auto& [key, field] : found) field = field.at(fmt::format("{}: {} {}", file.place(), section, quote(key)));
  std::stable_partition(found.begin(), found.end(), [&](const auto& entry) { return index.spells(entry.first); });
  return found;
}

[[noreturn]] void refuse_pair(const Field& field, const std::string& first, const std::string& second,
                              const std::string& name) {
  bad_input(field.place(),
            "the patterns {} and {} both match {}, and disagree; make them agree, or give {} a hint by name",
            quote(first), quote(second), quote(name), quote(name));
}

/// Takes over what `into` leaves open. It is false where both say something, and differ.
template <typename T>
bool merge(T& into, const T& from, const T& open = {}) {
  if (into == open) into = from;
  return from == open || into == from;
}

bool merge_pins(Pin& into, const Pin& from) {
  const auto only_exchange = [](const Pin& pin) {
    return pin.kind == PinKind::Grid && !pin.row_parts && !pin.column_parts && pin.devices.empty();
  };
  const auto only_storage = [](const Pin& pin) { return pin.kind == PinKind::Auto && pin.storage; };
  const auto is_sharded = [](const Pin& pin) { return pin.kind != PinKind::Auto && pin.kind != PinKind::Replicated; };
  if (only_storage(into) || (only_exchange(into) && is_sharded(from))) into.kind = from.kind;
  return (into.kind == from.kind || only_storage(from) || (only_exchange(from) && is_sharded(into))) &&
         merge(into.row_parts, from.row_parts) && merge(into.column_parts, from.column_parts) &&
         merge(into.devices, from.devices) && merge(into.exchange, from.exchange) &&
         merge(into.storage, from.storage) && merge(into.cache_rows, from.cache_rows);
}

void read_table_hints(const Field& file, const NameIndex& index, const Model& model, Hints& hints) {
  std::map<int64_t, std::vector<std::pair<std::string, Pin>>> matched;
  for (const auto& [key, field] : entries(file, "tables", index)) {
    const Pin pin = read_pin(field);
    for (const int64_t t : index.find(key, field.place())) {
      TableHint& hint = hints.tables[t];
      const std::string& name = model.tables[t].name;
      if (hint.key == name) continue;
      for (auto [other_key, other] : matched[t]) {
        if (!merge_pins(other, pin)) refuse_pair(field, other_key, key, name);
      }
      matched[t].emplace_back(key, pin);
      if (!hint.key) {
        hint = {pin, key == name ? field.place() : fmt::format("{}, for {}", field.place(), quote(name)), key};
      } else if (!merge_pins(hint.pin, pin)) {
        refuse_pair(field, *hint.key, key, name);
      }
    }
  }
}

using Dims = std::vector<std::optional<Names>>;

/// It is also false where the two give one axis to different dimensions.
bool merge_dims(Dims& into, const Dims& from) {
  std::set<std::string> used;
  for (size_t dim = 0; dim < from.size(); ++dim) {
    if (!merge(into[dim], from[dim])) return false;
    for (const std::string& axis : into[dim].value_or(Names{})) {
      if (!used.insert(axis).second) return false;
    }
  }
  return true;
}

/// A pattern stands for tensors of one kind, the first that it matches, and of its own rank.
Sizes narrow_down(Sizes found, const std::vector<NamedTensor>& tensors, const Graph& graph, int64_t rank,
                  const Field& field) {
  const NamedTensor& first = tensors[found[0]];
  std::erase_if(found,
                [&](int64_t i) { return tensors[i].kind != first.kind || graph[tensors[i].node].type.rank() != rank; });
  if (found.empty()) {
    bad_input(field.place(), "it gives {}, and {} has the shape {}; give one entry for each",
              counted(rank, "dimension"), quote(first.name), to_string(graph[first.node].type.dims));
  }
  return found;
}

void read_tensor_hints(const Field& file, const Model& model, const Step& step, const NameIndex& tables, Hints& hints) {
  const std::vector<NamedTensor> tensors = named_tensors(model, step);
  const NameIndex index(collect(tensors, &NamedTensor::name), "dense parameter or node");
  std::map<int64_t, TensorHint> found;
  std::map<int64_t, std::vector<std::pair<std::string, Dims>>> matched;
  for (const auto& [key, field] : entries(file, "tensors", index)) {
    if (!index.spells(key) && tables.spells(key))
      bad_input(field.place(), "it is a table; move its hint to \"tables\"");
    const Sizes matches = index.find(key, field.place());
    const auto dims =
        read_dims(field, hints.mesh ? collect(hints.mesh->axes, &MeshAxis::name) : Names{"data", "model"});
    for (const int64_t i : narrow_down(matches, tensors, step.graph, std::ssize(dims), field)) {
      TensorHint& hint = found.try_emplace(i, tensors[i].name, tensors[i].node, dims, field.place(), key).first->second;
      if (hint.key == hint.name) continue;
      for (auto [other_key, other] : matched[i]) {
        if (!merge_dims(other, dims)) refuse_pair(field, other_key, key, hint.name);
      }
      matched[i].emplace_back(key, dims);
      if (!merge_dims(hint.dims, dims)) refuse_pair(field, hint.key, key, hint.name);
    }
  }
  for (auto& [i, hint] : found) hints.tensors.push_back(std::move(hint));
}

std::vector<Relation> read_relations(const Field& file, const std::string& section, const NameIndex& index) {
  std::vector<Relation> relations;
  const std::optional<Field> all = file.optional(section);
  for (const Field& list : all ? all->items() : std::vector<Field>{}) {
    const std::string place = fmt::format("{}: {}[{}]", file.place(), section, relations.size());
    if (list.is_text()) list.refuse(R"(it must be a list of tables, as in [["city", "country"]])");
    std::set<int64_t> tables;
    for (const Field& key : list.items()) {
      for (const int64_t t : index.find(key.text(), place)) tables.insert(t);
    }
    if (tables.size() < 2) bad_input(place, "it names {}; name at least two", counted(std::ssize(tables), "table"));
    relations.push_back({Sizes(tables.begin(), tables.end()), place});
  }
  return relations;
}

}  // namespace

bool TensorHint::allows(const Sharding& sharding, const Mesh& mesh) const {
  for (size_t dim = 0; dim < dims.size(); ++dim) {
    if (dims[dim] && *dims[dim] != mesh.names(sharding.dims[dim])) return false;
  }
  return true;
}

Names read_recompute(const Field& list, const Model& model) {
  if (list.is_text()) list.refuse(R"(it must be a list of nodes or patterns, as in ["attention", "layer_*"])");
  const Names nodes = collect(model.named, &Output::name);
  const NameIndex index(nodes, "node");
  Names found;
  for (const Field& key : list.items()) {
    for (const int64_t i : index.find(key.text(), key.place())) found.push_back(nodes[i]);
  }
  sort_distinct(found);
  return found;
}

Mesh read_mesh(const Field& field, const Cluster& cluster) {
  Mesh mesh;
  for (const Field& axis : field.items()) {
    const std::vector<Field> pair = axis.items();
    if (pair.size() != 2) axis.refuse(R"(it must be a name and a size, such as ["data", 2])");
    const std::string name = pair[0].text();
    if (name.empty() || name == "?" || (!mesh.axes.empty() && lower_case(mesh.axes[0].name) == lower_case(name)))
      pair[0].refuse("give each axis a name of its own");
    mesh.axes.push_back({name, pair[1].integer(1, kMostDevices)});
  }
  if (mesh.axes.empty() || mesh.axes.size() > kMostMeshAxes) field.refuse("give one axis or two");
  if (mesh.devices() != cluster.devices()) {
    field.refuse(fmt::format("that is {}, and {} has {}; make the sizes multiply to that",
                             counted(mesh.devices(), "device"), cluster.name(), cluster.devices()));
  }
  return mesh;
}

std::vector<std::optional<Names>> read_dims(const Field& field, const Names& axes) {
  std::vector<std::optional<Names>> dims;
  std::set<size_t> used;
  for (const Field& dim : field.items()) {
    std::optional<Names>& names = dims.emplace_back();
    if (dim.is_text() && dim.text() == "?") continue;
    names.emplace();
    if (dim.is_null()) continue;
    size_t previous = 0;
    for (const Field& word : dim.is_text() ? std::vector{dim} : dim.items()) {
      const size_t axis = word.one_of(axes);
      if (!used.insert(axis).second) word.refuse("that axis already splits this tensor; use each at most once");
      if (axis < previous) dim.refuse("list the axes in the order of the mesh, or reorder the mesh");
      names->push_back(axes[previous = axis]);
    }
  }
  return dims;
}

std::vector<NamedTensor> named_tensors(const Model& model, const Step& step) {
  std::vector<NamedTensor> tensors;
  for (size_t p = 0; p < model.dense.size(); ++p) {
    size_t i = 0;
    for (const StateTensor& state : state_tensors(model.dense[p])) {
      tensors.push_back({state.name, step.dense[p].before[i], i == 0 ? TensorKind::Parameter : TensorKind::Slot});
      ++i;
    }
  }
  std::stable_partition(tensors.begin(), tensors.end(),
                        [](const NamedTensor& tensor) { return tensor.kind == TensorKind::Parameter; });
  for (const Input& input : model.inputs) tensors.push_back({input.name, input.node, TensorKind::Node});
  for (const Output& node : model.named) tensors.push_back({node.name, node.node, TensorKind::Node});
  return tensors;
}

Hints model_hints(const Model& model) {
  Hints hints;
  for (const Table& table : model.tables) hints.tables.push_back({table.pin, table.place});
  return hints;
}

Hints read_hints(const Field& file, const Model& model, const Step& step, const Cluster& cluster) {
  file.check_format(kHintsFormat);
  file.allow_keys({"format", "tables", "mesh", "tensors", "together", "apart", "micro_batches", "recompute"});
  Hints hints = model_hints(model);
  const NameIndex tables(collect(model.tables, &Table::name), "table");
  read_table_hints(file, tables, model, hints);
  if (const auto mesh = file.optional("mesh")) hints.mesh = read_mesh(*mesh, cluster);
  read_tensor_hints(file, model, step, tables, hints);
  hints.together = read_relations(file, "together", tables);
  hints.apart = read_relations(file, "apart", tables);
  if (const auto count = file.optional("micro_batches")) hints.micro_batches = count->integer(1, kMostMicroBatches);
  if (const auto list = file.optional("recompute")) hints.recompute = read_recompute(*list, model);
  hints.text = one_line(file.json());
  return hints;
}

Hints reread_hints(const std::string& text, const Model& model, const Step& step, const Cluster& cluster) {
  if (text.empty()) return model_hints(model);
  const std::shared_ptr<Json> file = parse_json(text, "hints");
  return read_hints(Field(*file, "hints"), model, step, cluster);
}

}  // namespace shardwright
