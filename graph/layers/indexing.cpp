// Ops that choose and cut out parts of a tensor, spelled as in NumPy.
#include <algorithm>
#include <regex>
#include <sstream>

#include "graph/layers/blocks.h"

namespace shardwright {
namespace {

constexpr int64_t kMostResults = 65'536;
constexpr size_t kLongestIndex = 1024;

/// One entry of a NumPy index.
struct Subscript {
  enum class Kind { Range, Position, NewAxis, Rest };

  Kind kind = Kind::Range;
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;
};

std::vector<Subscript> read_index(const Field& field) {
  using enum Subscript::Kind;
  std::string text = field.text();
  if (text.size() > kLongestIndex) field.refuse(fmt::format("an index has at most {} letters", kLongestIndex));
  static const std::regex kAround(R"(^\s*\[|,?\s*\]?\s*$)");
  static const std::regex kEntry(
      R"(\s*(?:(\.\.\.)|(None)|([-+]?\d{1,18})?\s*(?:(:)\s*([-+]?\d{1,18})?\s*(?::\s*([-+]?\d{1,18})?)?)?)\s*)");
  std::istringstream entries(std::regex_replace(text, kAround, ""));

  std::vector<Subscript> index;
  for (std::smatch parts; std::getline(entries, text, ',');) {
    if (!std::regex_match(text, parts, kEntry) ||
        !(parts[1].matched || parts[2].matched || parts[3].matched || parts[4].matched))
      field.refuse(
          fmt::format("{} is no number, start:stop:step, ... or None; write it as in \":, 1:, ::2\"", quote(text)));
    const auto number = [&](size_t part) {
      return parts[part].matched ? std::optional<int64_t>(std::stoll(parts[part])) : std::nullopt;
    };
    const Subscript::Kind kind =
        parts[1].matched ? Rest : (parts[2].matched ? NewAxis : (parts[4].matched ? Range : Position));
    index.push_back({kind, number(3), number(5), number(6).value_or(1)});
    if (index.back().step == 0) field.refuse("a step cannot be 0");
  }
  return index;
}

Expr cut(Expr x, int64_t axis, const Subscript& range) {
  const int64_t size = x.dims()[axis].size;
  const int64_t least = range.step > 0 ? 0 : -1;
  const auto bound = [&](std::optional<int64_t> given, bool is_low) {
    return given ? std::clamp(*given < 0 ? *given + size : *given, least, least + size)
                 : (is_low ? least : least + size);
  };
  const int64_t start = bound(range.start, range.step > 0);
  const int64_t stop = bound(range.stop, range.step < 0);
  const int64_t count =
      std::max<int64_t>(0, ceil_div(range.step > 0 ? stop - start : start - stop, std::abs(range.step)));
  if (count == size && range.step == 1) return x;
  if (count == 0) return slice(x, axis, 0, 0);
  if (count == 1 || range.step == 1) return slice(x, axis, start, start + count);
  const Expr positions = cast(iota(*x.graph, {count}), size > kInt32Max ? DType::Int64 : DType::Int32);
  return take(x, positions * static_cast<double>(range.step) + static_cast<double>(start), axis);
}

Expr at_position(Expr x, int64_t axis, int64_t position) {
  Dims dims = x.dims();
  dims.erase(dims.begin() + axis);
  return reshape(slice(x, axis, position, position + 1), dims);
}

/// Counts a negative one from the end.
int64_t checked_position(int64_t position, Expr x, int64_t axis) {
  const int64_t size = x.dims()[axis].size;
  if (position < -size || position >= size) {
    bad_input("", "axis {} of {} has no position {}; choose from {} to {}", axis, to_string(x.dims()), position, -size,
              size - 1);
  }
  return position < 0 ? position + size : position;
}

Expr slice_layer(const LayerContext& context) {
  using enum Subscript::Kind;
  const Field field = context["index"];
  const std::vector<Subscript> index = read_index(field);
  const Expr whole = context.inputs[0];
  const int64_t rests = std::ranges::count(index, Rest, &Subscript::kind);
  const int64_t skipped =
      whole.rank() - (std::ssize(index) - rests - std::ranges::count(index, NewAxis, &Subscript::kind));
  if (rests > 1 || skipped < 0)
    field.refuse(fmt::format("the input has the shape {}, so give slice at most one entry for each axis, and one ...",
                             to_string(whole.dims())));

  Expr x = whole;
  int64_t axis = 0;
  int64_t original = 0;
  for (const Subscript& entry : index) {
    if (entry.kind == NewAxis) {
      x = expand(x, axis++);
    } else if (entry.kind == Rest) {
      axis += skipped;
      original += skipped;
    } else if (x.dims()[axis].is_batch() && (entry.start || entry.stop || entry.step != 1)) {
      field.refuse(fmt::format("axis {} of {} is the batch, which cannot be cut, so write : for it", original,
                               to_string(whole.dims())));
    } else {
      x = entry.kind == Range ? cut(x, axis++, entry)
                              : at_position(x, axis, checked_position(*entry.start, whole, original));
      ++original;
    }
  }
  return x;
}

std::vector<Expr> split(const LayerContext& context) {
  const Expr x = context.inputs[0];
  const int64_t axis = read_fixed_axis(context["axis"], x);
  const int64_t size = x.dims()[axis].size;
  const Field how = context["indices_or_sections"];
  Sizes stops;
  if (how.is_list()) {
    stops = how.integers(-kMostElements, kMostElements);
    if (std::ssize(stops) >= kMostResults)
      how.refuse(fmt::format("an op has at most {} results", format_count(kMostResults)));
    stops.push_back(size);
  } else {
    const int64_t sections = how.integer(1, kMostResults);
    if (size % sections != 0)
      how.refuse(fmt::format("the input has the shape {}, so give split a divisor of {}, or a list of positions",
                             to_string(x.dims()), size));
    for (int64_t i = 1; i <= sections; ++i) stops.push_back(i * (size / sections));
  }
  std::vector<Expr> parts;
  for (size_t i = 0; i < stops.size(); ++i)
    parts.push_back(cut(x, axis, {.start = i == 0 ? 0 : stops[i - 1], .stop = stops[i]}));
  return parts;
}

std::vector<Expr> unstack(const LayerContext& context) {
  const Expr x = context.inputs[0];
  const int64_t axis = read_fixed_axis(context["axis"], x);
  const int64_t size = x.dims()[axis].size;
  if (size > kMostResults || (size == 0 && context.batch)) {
    bad_input("", "axis {} of {} would give {}; the limit is from 1 to {}", axis, to_string(x.dims()),
              counted(size, "result"), format_count(kMostResults));
  }
  std::vector<Expr> parts;
  for (int64_t i = 0; i < size; ++i) parts.push_back(at_position(x, axis, i));
  return parts;
}

void expect_integers(Expr x, std::string_view role) {
  if (!is_integer(x.dtype())) bad_input("", "the {} are {}; cast them to int32 or int64", role, to_string(x.dtype()));
}

Expr take_layer(const LayerContext& context) {
  const Expr x = context.inputs[0];
  const int64_t axis = read_fixed_axis(context["axis"], x);
  const std::optional<Field> listed = context.node.optional("indices");
  if (listed.has_value() == (context.inputs.size() == 2))
    bad_input("", "give the indices once: as its second input, or as \"indices\"");
  if (!listed) {
    const Expr indices = context.inputs[1];
    expect_integers(indices, "indices");
    const Expr from_the_end = indices + static_cast<double>(x.dims()[axis].size);
    const Expr taken = take(x, select(filled(indices, 0) > indices, from_the_end, indices), axis);
    if (pairs_samples(x.dims(), indices.dims(), taken.dims())) {
      context.graph.doubt(
          fmt::format("the indices {} would read every sample of {}, and give {}; for each sample's own position, use "
                      "take_along_axis, or for all pairs reshape the indices to [1, \"batch\", ...]",
                      to_string(indices.dims()), to_string(x.dims()), to_string(taken.dims())));
    }
    return taken;
  }
  if (!listed->is_list())
    return at_position(x, axis, checked_position(listed->integer(-kInt32Max, kInt32Max), x, axis));
  std::vector<double> positions;
  for (const int64_t position : listed->integers(-kInt32Max, kInt32Max))
    positions.push_back(static_cast<double>(checked_position(position, x, axis)));
  const TensorType type{x.dims()[axis].size > kInt32Max ? DType::Int64 : DType::Int32, {{std::ssize(positions)}}};
  return take(x, {&context.graph, context.graph.add(Op::Literal, {}, attributes::Literal{type, std::move(positions)})},
              axis);
}

/// The positions that an axis has. Of the batch, those are the real samples'.
Expr real_length(Expr x, int64_t axis, DType dtype) {
  const Dim dim = x.dims()[axis];
  if (!dim.is_batch()) return scalar(*x.graph, static_cast<double>(dim.size), dtype);
  return cast({x.graph, x.graph->add(Op::SampleCount, {})}, dtype) * static_cast<double>(dim.per_sample);
}

/// Each index is compared with every position, along an axis that follows its own.
Expr take_along_axis(const LayerContext& context) {
  const Expr x = context.inputs[0], indices = context.inputs[1];
  expect_integers(indices, "indices");
  const int64_t axis = read_axis(context["axis"], x);
  const Dims of_x = x.dims(), of_indices = indices.dims();
  bool fits = of_x.size() == of_indices.size();
  for (int64_t i = 0; fits && i < x.rank(); ++i)
    fits = i == axis || of_x[i] == of_indices[i] || of_x[i] == Dim{} || of_indices[i] == Dim{};
  if (!fits) {
    bad_input("",
              "x has the shape {} and the indices {}; give them as many axes, with sizes that are equal or 1 on all "
              "but axis {}",
              to_string(of_x), to_string(of_indices), axis);
  }
  const Expr from_the_end = indices + real_length(x, axis, indices.dtype());
  const Expr wanted = expand(select(filled(indices, 0) > indices, from_the_end, indices), axis + 1);
  Dims compared = wanted.dims();
  compared[axis + 1] = of_x[axis];
  const Expr positions = make_node(Op::Broadcast, {cast(iota(context.graph, of_x[axis]), indices.dtype())},
                                   attributes::Broadcast{compared, {axis + 1}});
  const Expr is_chosen = equal(broadcast_to(wanted, compared), positions);
  const Expr values = expand(to_number(x), axis);
  const Dims all = broadcast_dims(compared, values.dims());
  const Expr mask = broadcast_to(is_chosen, all);
  return cast(reduce(Op::ReduceSum, where(mask, broadcast_to(values, all)), {axis + 1}), x.dtype());
}

Expr sequence_mask_layer(const LayerContext& context) {
  expect_integers(context.inputs[0], "lengths");
  return sequence_mask(context.inputs[0], {context["max_length"].integer(1, kLargestWidth)});
}

}  // namespace

LayerFamily indexing_layers() {
  const std::string position = schemas::integer(-kInt32Max, kInt32Max);
  return {
      "Indexing",
      "None of these cuts the batch. Node N's several results are `N:0`, `N:1`, ..., and in a list `N:{i}` stands for "
      "all.",
      {{.name = "slice",
        .inputs = {"x"},
        .meaning = "NumPy's basic indexing. Ranges may run backwards, reach past the end, or be empty.",
        .attributes = {required(
            {"index", schemas::kText, "Numbers, `start:stop:step`, `...` and `None`, between commas."})},
        .examples = {R"({"inputs": ["sequence"], "index": ":, -1, 1:3"})", R"({"inputs": ["x"], "index": "..., ::-2"})",
                     R"({"inputs": ["x"], "index": ":, 3:1"})"},
        .expand = slice_layer},
       {.name = "split",
        .inputs = {"x"},
        .meaning = "Cuts x into several results.",
        .attributes = {required({"indices_or_sections",
                                 schemas::either(schemas::integer(1, kMostResults),
                                                 schemas::list(schemas::integer(-kMostElements, kMostElements), 0,
                                                               kMostResults - 1)),
                                 "A number of equal parts, or a list of positions to cut at."}),
                       {"axis", schemas::kAxis, "The axis to cut.", "0"}},
        .examples = {R"({"inputs": ["x"], "indices_or_sections": [1], "axis": 1})",
                     R"({"inputs": ["matrix"], "indices_or_sections": 2})"},
        .expand = split},
       {.name = "unstack",
        .inputs = {"x"},
        .meaning = "A result for each position of an axis, without that axis.",
        .attributes = {{"axis", schemas::kAxis, "That axis.", "0"}},
        .examples = {R"({"inputs": ["sequence"], "axis": 1})"},
        .expand = unstack},
       {.name = "take",
        .inputs = {"x", "[indices]"},
        .meaning = "The slices at some positions of an axis, which the indices' shape replaces. Negative indices count "
                   "from the end. One that is data and out of range gives zeros. For a large table use `embedding`, "
                   "whose gradient is sparse.",
        .attributes = {required({"axis", schemas::kAxis, "That axis."}),
                       {"indices",
                        schemas::either(position, fmt::format(R"({{"type": "array", "items": {}}})", position)),
                        "Fixed ones, instead of the second input."}},
        .examples = {R"({"inputs": ["matrix", "ids"], "axis": 0})",
                     R"({"inputs": ["x"], "axis": 1, "indices": [3, 0, 3, -2]})"},
        .expand = take_layer},
       {.name = "take_along_axis",
        .inputs = {"x", "indices"},
        .meaning = "NumPy's `take_along_axis`: each index picks one element along an axis. Both inputs have as many "
                   "axes, and the others broadcast. Negative indices count from the end, and one that is out of range "
                   "gives 0. The axis may be the batch, which ends with its last real sample. The work is the size of "
                   "the result times the length of that axis.",
        .attributes = {required({"axis", schemas::kAxis, "That axis."})},
        .examples = {R"({"inputs": ["x", "ids"], "axis": 1})", R"({"inputs": ["weights", "ids"], "axis": 0})"},
        .expand = take_along_axis},
       {.name = "sequence_mask",
        .inputs = {"lengths"},
        .meaning = "Along a new last axis, whether each position lies below the length.",
        .attributes = {required({"max_length", schemas::integer(1), "The size of that axis."})},
        .examples = {R"({"inputs": ["lengths"], "max_length": 4})"},
        .expand = sequence_mask_layer}}};
}

}  // namespace shardwright
