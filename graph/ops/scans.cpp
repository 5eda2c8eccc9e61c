// Primitives that score every row of a table against each query, by their dot product.
//
// Only live rows take part: all of them, unless a vocabulary numbers the table.

#include "graph/ops/scans.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/bfloat16.h"
#include "graph/ops/plain_lookup.h"
#include "graph/ops/primitive.h"

namespace shardwright {

PlainScan::PlainScan(const Evaluation& evaluation, const Node& scan)
    : evaluation_(evaluation),
      node_(scan),
      scan_(scan.get<attributes::Scan>()),
      width_(evaluation.graph()[scan.inputs[ScanTable]].type.dims[1].size),
      queries_(std::ssize(evaluation[scan.inputs[ScanQueries]].values) / width_),
      real_queries_(queries_),
      first_(static_cast<int64_t>(evaluation[scan.inputs[ScanLiveRows]].values[0])),
      stop_(static_cast<int64_t>(evaluation[scan.inputs[ScanLiveRows]].values[1])) {
  const TensorType& queries = evaluation.graph()[scan.inputs[ScanQueries]].type;
  if (queries.has_batch()) real_queries_ = evaluation.samples() * queries.sample_elements() / width_;
}

double PlainScan::rounded(double operand) const {
  return evaluation_.moment().bfloat16_matmuls && node_.op != Op::CountRows ? nearest_bfloat16(operand) : operand;
}

double PlainScan::element(int64_t id, int64_t column) const {
  return rounded(quantized(evaluation_[node_.inputs[ScanTable]].values[id * width_ + column], scan_.quantization));
}

double PlainScan::component(int64_t query, int64_t column) const {
  return evaluation_[node_.inputs[ScanQueries]].values[query * width_ + column];
}

bool PlainScan::has_target(int64_t query) const {
  const double target = evaluation_[node_.inputs[ScanIds]].values[query];
  return target >= static_cast<double>(first_) && target < static_cast<double>(stop_);
}

std::vector<PlainScan::Scored> PlainScan::scores(int64_t query) const {
  std::set<double> left_out;
  if (node_.op != Op::LogSumRows && node_.inputs.size() > ScanIds) {
    const std::vector<double>& ids = evaluation_[node_.inputs[ScanIds]].values;
    const int64_t length = std::ssize(ids) / queries_;
    left_out.insert(ids.begin() + query * length, ids.begin() + (query + 1) * length);
  }
  const std::vector<double> own =
      collect(first_integers(width_), [&](int64_t column) { return rounded(component(query, column)); });
  std::vector<Scored> rows;
  for (int64_t id = first_; id < stop_; ++id) {
    if (left_out.contains(static_cast<double>(id))) continue;
    Scored& row = rows.emplace_back(0, id);
    for (int64_t column = 0; column < width_; ++column) row.score += own[column] * element(id, column);
  }
  return rows;
}

std::vector<PlainScan::Scored> PlainScan::best(int64_t query, int64_t count) const {
  std::vector<Scored> rows = scores(query);
  std::erase_if(rows, [](const Scored& row) { return !(row.score > -INFINITY); });
  std::ranges::stable_sort(rows, std::greater(), &Scored::score);
  rows.resize(std::min(std::ssize(rows), count));
  return rows;
}

double PlainScan::normalize(std::vector<Scored>& rows) {
  const double top = std::ranges::max(rows, {}, &Scored::score).score;
  double total = 0;
  for (Scored& row : rows) total += row.score = std::exp(row.score - top);
  for (Scored& row : rows) row.score /= total;
  return top + std::log(total);
}

Array PlainScan::top_rows() const {
  const int64_t k = scan_.rows;
  Array result{std::vector<double>(node_.type.elements())};
  for (int64_t query = 0; query < real_queries_; ++query) {
    std::vector<Scored> rows = best(query, k);
    rows.resize(k, {-INFINITY, -1});
    for (int64_t i = 0; i < k; ++i) {
      const int64_t quotient = rows[i].id / kIdBase;
      result.values[query * 3 * k + i] = rows[i].score;
      result.values[query * 3 * k + k + i] = static_cast<double>(quotient);
      result.values[query * 3 * k + 2 * k + i] = static_cast<double>(rows[i].id % kIdBase);
    }
  }
  return result;
}

Array PlainScan::count_rows() const {
  Array result{std::vector<double>(queries_)};
  for (int64_t query = 0; query < real_queries_; ++query) {
    const double threshold = evaluation_[node_.inputs[ScanThresholds]].values[query];
    for (const Scored& row : scores(query)) result.values[query] += row.score < threshold ? 0 : 1;
  }
  return result;
}

Array PlainScan::log_sums() const {
  Array result{std::vector<double>(node_.type.elements())};
  for (int64_t query = 0; query < real_queries_; ++query) {
    if (!has_target(query)) continue;
    double* own = &result.values[query * (1 + width_)];
    std::vector<Scored> rows = scores(query);
    own[0] = normalize(rows);
    for (const auto& [share, id] : rows) {
      for (int64_t column = 0; column < width_; ++column) own[1 + column] += share * element(id, column);
    }
  }
  return result;
}

Array PlainScan::gradient(const Array& cotangent) const {
  Array result{std::vector<double>((stop_ - first_) * width_)};
  for (int64_t id = first_; id < stop_; ++id) result.ids.push_back(id);
  for (int64_t query = 0; query < real_queries_; ++query) {
    if (!has_target(query)) continue;
    std::vector<Scored> rows = scores(query);
    normalize(rows);
    for (const auto& [share, id] : rows) {
      for (int64_t column = 0; column < width_; ++column)
        result.values[(id - first_) * width_ + column] += cotangent.values[query] * share * component(query, column);
    }
  }
  return result;
}

double PlainScan::gradient_magnitude(const Array& cotangent) const {
  double total = 0;
  for (int64_t query = 0; query < real_queries_; ++query) {
    for (int64_t column = 0; column < width_ && has_target(query); ++column)
      total += std::abs(cotangent.values[query] * component(query, column));
  }
  return total;
}

double PlainScan::nearest_tie() const {
  std::vector<double> gaps, values;
  for (int64_t query = 0; query < real_queries_; ++query) {
    const std::vector<Scored> rows = best(query, scan_.rows + 1);
    for (size_t i = 1; i < rows.size(); ++i) gaps.push_back(rows[i - 1].score - rows[i].score);
    for (const Scored& row : rows) values.push_back(row.score);
  }
  return nearest_gap(gaps, values);
}

bool PlainScan::are_as_good(int64_t query, std::span<const double> ids, double rounding) const {
  const std::vector<Scored> rows = best(query, kInt64Max);
  const double slack = rounding * largest_magnitude(collect(rows, &Scored::score));
  std::map<double, double> unused;
  for (const auto& [score, id] : rows) unused[static_cast<double>(id)] = score;
  for (size_t i = 0; i < ids.size(); ++i) {
    const auto found = unused.extract(ids[i]);
    if (i < rows.size() ? found.empty() || std::abs(found.mapped() - rows[i].score) > slack : ids[i] != -1)
      return false;
  }
  return true;
}

namespace {

/// That of the queries, with this many numbers in the place of each.
TensorType for_each_query(const Graph& graph, const Node& node, int64_t numbers) {
  TensorType type = graph[node.inputs[ScanQueries]].type;
  type.dims.back() = {numbers};
  return type;
}

Cotangents log_sum_gradient(Expr y, Expr g) {
  const int64_t last = y.rank() - 1;
  const Expr of_sums = slice(g, last, 0, 1);
  Cotangents result(ScanIds + 1);
  result[ScanTable] = make_node(Op::LogSumGradient, {y, of_sums});
  result[ScanQueries] = slice(y, last, 1, y.dims().back().size) * of_sums;
  return result;
}

template <auto Member>
auto of_plain_scan(const Evaluation& evaluation, const Node& node) {
  return (PlainScan(evaluation, node).*Member)();
}

}  // namespace

std::vector<Primitive> scan_primitives() {
  return {
      // The first live row of its operand, and the one after the last. Whoever knows a vocabulary gives it its value.
      {.op = Op::LiveRows,
       .name = "live_rows",
       .infer = [](const Graph&, const Node&) { return TensorType{DType::Int32, {{2}}}; },
       .factors = whole_factors,
       .evaluate =
           [](const Evaluation& evaluation, const Node& node) {
             return Array{{0, static_cast<double>(evaluation.graph()[node.inputs[ScanTable]].type.dims[0].size)}};
           }},
      // For each query its k best scores, and then the two digits of their ids. Equal scores go to the lower id. NaN
      // and -inf never win, and places that nothing fills have -inf and the id -1.
      {.op = Op::TopRows,
       .name = "top_rows",
       .infer = [](const Graph& graph,
                   const Node& node) { return for_each_query(graph, node, 3 * node.get<attributes::Scan>().rows); },
       .factors = sample_factors,
       .evaluate = of_plain_scan<&PlainScan::top_rows>,
       .nearest_kink = of_plain_scan<&PlainScan::nearest_tie>},
      // For each query, the rows whose score is not below its threshold. The matmuls are always in float32.
      {.op = Op::CountRows,
       .name = "count_rows",
       .infer = [](const Graph& graph,
                   const Node& node) { return TensorType{DType::Int32, graph[node.inputs[ScanThresholds]].type.dims}; },
       .factors = sample_factors,
       .evaluate = of_plain_scan<&PlainScan::count_rows>},
      // For each query whose target is live, log Σ exp(score), and then its gradient: the mean of the rows under the
      // softmax. Other queries get zeros. Only the first column may be used.
      {.op = Op::LogSumRows,
       .name = "log_sum_rows",
       .infer =
           [](const Graph& graph, const Node& node) {
             return for_each_query(graph, node, 1 + graph[node.inputs[ScanTable]].type.dims[1].size);
           },
       .factors = sample_factors,
       .gradient = log_sum_gradient,
       .evaluate = of_plain_scan<&PlainScan::log_sums>},
      // Of such a node and the cotangent of that column: the table's gradient, which touches every live row.
      {.op = Op::LogSumGradient,
       .name = "log_sum_gradient",
       .infer =
           [](const Graph& graph, const Node& node) {
             return TensorType{DType::Float32, graph[graph[node.inputs[0]].inputs[ScanTable]].type.dims, true};
           },
       .factors = sample_factors,
       .evaluate =
           [](const Evaluation& evaluation, const Node& node) {
             return PlainScan(evaluation, evaluation.graph()[node.inputs[0]]).gradient(evaluation[node.inputs[1]]);
           }},
  };
}

}  // namespace shardwright
