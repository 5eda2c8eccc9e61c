#include "graph/loading/warnings.h"

#include "graph/analysis/conversions.h"
#include "graph/source.h"
#include "support/fail.h"
#include "support/text.h"

namespace shardwright {
namespace {

/// What a node takes in, or the model gives out.
NodeMap<bool> find_read(const Model& model) {
  NodeMap<bool> read(model.graph);
  for (size_t i = 0; i < model.graph.size(); ++i) {
    for (const NodeId input : model.graph[static_cast<NodeId>(i)].inputs) read[input] = true;
  }
  for (const Output& output : model.outputs) read[output.node] = true;
  for (const Output& named : model.named) read[named.node] = true;
  return read;
}

void warn_of_unread(const Model& model, const NodeMap<bool>& read, Names& warnings) {
  Names tables, inputs, vocabularies;
  for (const Table& table : model.tables) {
    if (!read[table.node]) tables.push_back(table.name);
  }
  const Sources& sources = *model.sources;
  std::vector<bool> leads(model.inputs.size()), numbers(sources.vocabularies.size());
  for (const Source& source : sources.inputs) {
    if (source.follows()) leads[source.other] = true;
    if (source.kind == Source::Kind::Vocabulary) numbers[source.other] = true;
  }
  for (const auto& [table, vocabulary] : sources.of_tables) numbers[vocabulary] = true;
  for (size_t i = 0; i < leads.size(); ++i) {
    if (!read[model.inputs[i].node] && !leads[i]) inputs.push_back(model.inputs[i].name);
  }
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (!numbers[i]) vocabularies.push_back(sources.vocabularies[i].name);
  }
  if (!tables.empty()) {
    warnings.push_back(fmt::format("no node reads {}; correct a lookup's \"table\", or remove what only takes memory",
                                   some_of("table", "tables", tables)));
  }
  if (!inputs.empty()) {
    warnings.push_back(fmt::format("no node reads {}; correct a node's \"inputs\", or remove what is not needed",
                                   some_of("input", "inputs", inputs)));
  }
  if (!vocabularies.empty()) {
    warnings.push_back(fmt::format("no input uses {}; correct an input's \"source\", or remove what is not needed",
                                   some_of("vocabulary", "vocabularies", vocabularies)));
  }
}

void warn_of_unlearned(const Model& model, const NodeMap<bool>& read, Names& warnings) {
  // A stop_gradient is there on purpose, so what lies behind one counts as reached.
  NodeMap<bool> reached(model.graph);
  reached[*model.loss] = true;
  for (size_t i = model.graph.size(); i-- > 0;) {
    const Node& node = model.graph[static_cast<NodeId>(i)];
    if (!reached[static_cast<NodeId>(i)] || node.type.dtype != DType::Float32 || node.op == Op::Floor) continue;
    for (const NodeId input : node.inputs) reached[input] = true;
  }
  Names unlearned;
  bool any_learns = false;
  for (const Parameter* parameter : model.parameters()) {
    if (!parameter->learns()) continue;
    any_learns = any_learns || reached[parameter->node];
    if (!reached[parameter->node] && read[parameter->node]) unlearned.push_back(parameter->name);
  }
  if (!unlearned.empty()) {
    warnings.push_back(fmt::format(
        "the loss has no gradient for {}, which training will leave unchanged; correct the nodes or \"loss\", or set "
        "\"frozen\"",
        some_of("parameter", "parameters", unlearned)));
  } else if (!any_learns) {
    warnings.emplace_back(
        "the loss depends on no parameter that can learn, so training changes nothing; correct \"loss\" or \"frozen\"");
  }
}

void warn_of_rounded_constants(const Model& model, Names& warnings) {
  std::vector<NodeId> results = model.output_nodes();
  if (model.loss) results.push_back(*model.loss);
  Names users;
  for (const NodeId id : model.graph.needed_for(results)) {
    if (!must_be_exact(model.graph, id)) continue;
    const Node& cast = model.graph[id];
    const std::vector<double> values = constant_values(model.graph, cast.inputs[0]);
    if (!std::ranges::all_of(values, [&](double value) { return holds_exactly(value, cast.type.dtype); }))
      users.push_back(cast.scope);
  }
  if (!users.empty()) {
    warnings.push_back(
        fmt::format("an integer constant is rounded to float32 for {}; write it as a float to accept that",
                    some_of("node", "nodes", users)));
  }
}

}  // namespace

void refuse_doubts(const Model& model, const std::string& source) {
  if (!model.doubts.empty()) bad_input(model.doubts[0].place, "{}", model.doubts[0].message);
  const NodeMap<bool> read = find_read(model);
  Names tables;
  for (const Table& table : model.tables) {
    if (model.loss && table.learns() && !read[table.node]) tables.push_back(table.name);
  }
  if (tables.empty()) return;
  bad_input(source,
            R"(no node reads {}, so nothing would be learned there; correct a lookup's "table", remove what is not )"
            R"(needed, or set "frozen" to store it all the same)",
            some_of("table", "tables", tables));
}

Names find_warnings(const Model& model) {
  const NodeMap<bool> read = find_read(model);
  Names warnings;
  for (const Doubt& doubt : model.doubts) warnings.push_back(doubt.place + ": " + doubt.message);
  warn_of_unread(model, read, warnings);
  if (model.loss) warn_of_unlearned(model, read, warnings);
  warn_of_rounded_constants(model, warnings);
  return warnings;
}

}  // namespace shardwright
