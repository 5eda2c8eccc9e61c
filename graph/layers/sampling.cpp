#include "graph/layers/sampling.h"

#include <cmath>
#include <numeric>

#include "graph/ops/scans.h"

namespace shardwright {
namespace {

/// Ids and the numbers of rows then fit 32 bits, with room to run past the end.
constexpr int64_t kMostItems = 2'000'000'000;
/// The list becomes a constant of the programs.
constexpr int64_t kMostFrequencies = 1 << 20;
constexpr int64_t kSidesOfACoin = 1 << 24;
constexpr int kOctaves = 31;

Expr listed(Graph& graph, DType dtype, std::vector<double> values) {
  const TensorType type{dtype, {{std::ssize(values)}}};
  return {&graph, graph.add(Op::Literal, {}, attributes::Literal{type, std::move(values)})};
}

/// The live rows are cut into runs of 1, 2, 4, ... rows, of which the last takes what is left. Each run is as likely.
/// That is about 1 / rank, and needs no float that two devices might round apart.
Sampler zipf_sampler(const LayerContext& context, const ItemTable& items) {
  std::vector<double> powers(kOctaves);
  for (int i = 0; i < kOctaves; ++i) powers[i] = std::ldexp(1, i);
  const Expr starts = listed(context.graph, DType::Int32, powers);
  const Expr first = items.first();
  const Expr count = items.stop() - first;
  const Expr first_ids = starts + (first - 1);
  const auto run_of = [=](Expr ids) {
    return reduce(Op::ReduceSum, to_number(expand(ids, ids.rank()) >= first_ids), {ids.rank()}) - 1;
  };
  const Expr runs = run_of(items.stop());
  const auto size_of = [=](Expr run) {
    const Expr start = take(starts, run, 0);
    const Expr rest = count - start + 1;
    return select(run + 1 >= runs, rest, start);
  };
  const auto draw = [=, &context](const Dims& dims) {
    const Expr run = random_below(context, broadcast_to(runs, dims), 0);
    const Expr within = random_below(context, size_of(run), 1);
    return take(first_ids, run, 0) + within;
  };
  const auto log_chance = [=](Expr ids) {
    const Expr run = run_of(ids);
    const Expr size = cast(size_of(minimum(run, runs - 1)), DType::Float32);
    return -log(maximum(size, filled(size, 1)));
  };
  return {draw, log_chance};
}

/// Walker's alias method: a draw is a row, and a coin that says whether its alias stands for it.
Sampler listed_sampler(const LayerContext& context, const Field& list, int64_t rows) {
  if (std::ssize(list.json()) != rows || rows > kMostFrequencies) {
    list.refuse(fmt::format(R"(give a number for each of the table's {}, which may be at most {}, or choose "zipf")",
                            counted(rows, "row"), format_count(kMostFrequencies)));
  }
  std::vector<double> shares = collect(list.items(), &Field::positive_number), aliases(rows);
  const Expr logs = listed(context.graph, DType::Float32, collect(shares, [](double own) { return std::log(own); }));
  const double mean = std::accumulate(shares.begin(), shares.end(), 0.0) / static_cast<double>(rows);
  Sizes rare, common;
  for (int64_t row = 0; row < rows; ++row) {
    aliases[row] = static_cast<double>(row);
    ((shares[row] /= mean) < 1 ? rare : common).push_back(row);
  }
  while (!rare.empty() && !common.empty()) {
    const int64_t row = rare.back(), donor = common.back();
    rare.pop_back();
    aliases[row] = static_cast<double>(donor);
    shares[donor] -= 1 - shares[row];
    if (shares[donor] >= 1) continue;
    common.pop_back();
    rare.push_back(donor);
  }
  for (double& share : shares) share = std::round(std::min(share, 1.0) * kSidesOfACoin);
  const Expr keeps = listed(context.graph, DType::Int32, shares), others = listed(context.graph, DType::Int32, aliases);
  const auto draw = [=, &context](const Dims& dims) {
    const auto below = [&](int64_t limit, int stream) {
      return random_below(context, broadcast_to(scalar(context.graph, static_cast<double>(limit), DType::Int32), dims),
                          stream);
    };
    const Expr row = below(rows, 0), coin = below(kSidesOfACoin, 1), alias = take(others, row, 0);
    return select(take(keeps, row, 0) > coin, row, alias);
  };
  return {draw, [=](Expr ids) { return take(logs, ids, 0); }};
}

}  // namespace

ItemTable::ItemTable(const LayerContext& context, const std::function<int64_t(int64_t)>& least_rows)
    : context_(context), table_(context.table(lookup_)) {
  if (rows() > kMostItems)
    bad_input("", "its table has {} rows, and the limit is {}; use fewer", format_count(rows()),
              format_count(kMostItems));
  live_ = make_node(Op::LiveRows, {table_}, attributes::Scan{.table = lookup_.table, .rows = least_rows(rows())});
}

Expr ItemTable::is_live(Expr ids) const {
  context_.graph.set_part(kOnlyChoosesIds);
  const Expr is_past_first = ids >= first();
  const Expr live = logical_and(is_past_first, stop() > ids);
  context_.graph.set_part("");
  return live;
}

Expr ItemTable::look_up(Expr ids) const { return make_node(Op::Lookup, {table_, ids}, lookup_); }

Expr ItemTable::look_up_shared(Expr ids) const {
  if (!context_.batch) return look_up(ids);
  const int64_t count = ids.dims()[0].size, each = ceil_div(count, context_.batch->size);
  const Expr starts = expand(iota(context_.graph, *context_.batch), 1) * static_cast<double>(each);
  const Expr places = starts + iota(context_.graph, {each});
  const Expr last = filled(places, static_cast<double>(count - 1));
  const Expr taken = take(ids, minimum(places, last), 0), none = filled(taken, -1);
  attributes::Lookup for_all = lookup_;
  for_all.takes_filler = true;
  const Expr rows = make_node(Op::Lookup, {table_, select(places > last, none, taken)}, for_all);
  return make_node(Op::Put, {rows, places}, attributes::Indexed{0, count, true});
}

Expr ItemTable::scan(Op op, std::vector<Expr> operands, int64_t k) const {
  operands.insert(operands.begin(), {table_, live_});
  return make_node(op, operands, attributes::Scan{lookup_.table, lookup_.quantization, k});
}

Expr random_below(const LayerContext& context, Expr limits, int stream) {
  const Expr noise = context.noise(limits.dims());
  auto random = noise.get<attributes::Random>();
  random.name_hash += stream;
  return make_node(Op::RandomBelow, {noise.input(0), limits}, random);
}

Attribute frequencies_attribute() {
  return {"frequencies",
          schemas::either(schemas::words({"zipf"}), schemas::list(schemas::kPositive, 1, kMostFrequencies)),
          "How often each row is sampled: a number for each, or `zipf` for about 1 / rank, which suits a learned "
          "vocabulary. The logarithm of a row's chance is then taken off its score. By default all are as likely."};
}

Sampler read_sampler(const LayerContext& context, const ItemTable& items) {
  const std::optional<Field> given = context.node.optional("frequencies");
  if (given && given->is_list()) return listed_sampler(context, *given, items.rows());
  if (given) {
    given->one_of({"zipf"});
    return zipf_sampler(context, items);
  }
  return {[&](const Dims& dims) {
    const Expr first = items.first();
    return random_below(context, broadcast_to(items.stop() - first, dims), 0) + first;
  }};
}

}  // namespace shardwright
