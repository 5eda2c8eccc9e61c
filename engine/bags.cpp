#include "engine/bags.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "arrays/safetensors.h"
#include "kernels/lookup_rules.h"

namespace shardwright::embedding {
namespace {

StoredArray integers(const ArrayView& view, const std::string& place) {
  StoredArray array = stored_array(view, place);
  if (!array.is_integer() && product(array.shape) > 0) bad_input(place, "their type is {}; give integers", array.dtype);
  return array;
}

/// Where each bag's entries start in `values`, and then their end.
Sizes find_starts(const FeatureSpec& feature, const StoredArray& values, const std::optional<ArrayView>& given) {
  const int64_t per_sample = product(feature.bags);
  Sizes starts = {0};
  if (!given) {
    const Sizes& shape = values.shape;
    const size_t rank = feature.bags.size() + 1;
    if ((shape.size() != rank && shape.size() != rank + 1) ||
        !std::equal(feature.bags.begin(), feature.bags.end(), shape.begin() + 1)) {
      bad_input(values.place,
                "they have the shape {}; give [samples{}{}], or that with an axis for the bags, or change output_shape",
                format_shape(shape), feature.bags.empty() ? "" : ", ", fmt::join(feature.bags, ", "));
    }
    for (int64_t bag = 0; bag < shape[0] * per_sample; ++bag)
      starts.push_back(starts.back() + (shape.size() == rank ? 1 : shape.back()));
    return starts;
  }
  const StoredArray lengths = integers(*given, "the lengths of " + quote(feature.name));
  const int64_t bags = product(lengths.shape);
  if (bags % per_sample != 0)
    bad_input(lengths.place, "there are {}, and a sample has {}; give whole samples", bags, counted(per_sample, "bag"));
  for (int64_t bag = 0; bag < bags; ++bag) {
    const int64_t length = lengths.integer(bag).value_or(-1);
    if (length < 0 || length > kInt32Max)
      bad_input(lengths.place, "bag {} has the length {}; give the number of its ids", bag, length);
    starts.push_back(starts.back() + length);
  }
  if (values.shape != Sizes{starts.back()}) {
    bad_input(values.place, "they have the shape {}, and the lengths add up to {}; give one flat array of that many",
              format_shape(values.shape), starts.back());
  }
  return starts;
}

Bags read_feature(const FeatureSpec& feature, const Table& table, const Ids& ids, const ArrayView* given_weights,
                  int64_t* out_of_range) {
  const StoredArray values = integers(ids.values, "the ids of " + quote(feature.name));
  const Sizes starts = find_starts(feature, values, ids.lengths);
  std::vector<float> weights(starts.back(), 1);
  if (given_weights != nullptr) {
    const StoredArray array = stored_array(*given_weights, "the weights of " + quote(feature.name));
    if (array.shape != values.shape)
      bad_input(array.place, "they have the shape {}, and the ids {}; give one for each id", format_shape(array.shape),
                format_shape(values.shape));
    if (!weights.empty()) array.read_floats(0, starts.back(), weights.data());
  }

  Bags bags{.weighted = given_weights != nullptr};
  for (size_t bag = 0; bag + 1 < starts.size(); ++bag) {
    for (int64_t i = starts[bag]; i < starts[bag + 1]; ++i) {
      const std::optional<int64_t> id = values.integer(i);
      if (is_padding(id, weights[i])) continue;
      if (table.keyed && !id) {
        bad_input(values.place, "sample {} has a key above 2^63; give the keys as int64", bag / product(feature.bags));
      }
      if (id && (table.keyed || is_in_range(*id, table.rows()))) {
        if (feature.sequence > 0 && std::ssize(bags.ids) - bags.starts.back() == feature.sequence) continue;
        if (!std::isfinite(weights[i])) {
          bad_input("the weights of " + quote(feature.name),
                    "sample {} has {}; give finite numbers that float32 holds, or 0 for padding",
                    bag / product(feature.bags), std::isnan(weights[i]) ? "NaN" : "an infinite one");
        }
        bags.ids.push_back(*id);
        bags.weights.push_back(weights[i]);
      } else if (out_of_range != nullptr) {
        ++*out_of_range;
      } else {
        bad_input(
            values.place,
            "sample {} has the id {}, which is out of range: the table {} has {} rows, and padding is -1; correct it, "
            "or set allow_out_of_range to treat such ids as padding",
            bag / product(feature.bags), id ? std::to_string(*id) : "above 2^63", quote(table.name), table.rows());
      }
    }
    bags.longest = std::max(bags.longest, std::ssize(bags.ids) - bags.starts.back());
    bags.starts.push_back(std::ssize(bags.ids));
  }
  return bags;
}

}  // namespace

void check_feature_name(const Spec& spec, const std::string& name, const std::string& place) {
  const Names known = collect(spec.features, &FeatureSpec::name);
  if (!contains(known, name)) bad_input(place, "there is no feature {}; {}", quote(name), suggest(name, known));
}

FeatureBags read_bags(const Spec& spec, const std::vector<Table>& tables, const Features& features,
                      const ArrayViews& weights, bool allow_out_of_range) {
  const auto check_names = [&](const auto& given, const char* place) {
    if (std::ranges::count_if(spec.features, [&](const FeatureSpec& each) { return given.contains(each.name); }) ==
        std::ssize(given))
      return;
    for (const auto& entry : given) check_feature_name(spec, entry.first, place);
  };
  check_names(features, "the ids");
  check_names(weights, "the weights");

  FeatureBags result;
  for (const FeatureSpec& feature : spec.features) {
    if (!features.contains(feature.name))
      bad_input("the ids", "the feature {} is missing; give every one, with empty bags if it has no ids",
                quote(feature.name));
    const auto own_weights = weights.find(feature.name);
    const Bags& bags =
        result.all.emplace_back(read_feature(feature, tables[feature.table], features.at(feature.name),
                                             own_weights == weights.end() ? nullptr : &own_weights->second,
                                             allow_out_of_range ? &result.out_of_range : nullptr));
    const int64_t samples = bags.count() / product(feature.bags);
    if (result.all.size() > 1 && samples != result.samples) {
      bad_input("the ids of " + quote(feature.name),
                "they are for {}, and those of {} for {}; give all the same number", counted(samples, "sample"),
                quote(spec.features[0].name), format_count(result.samples));
    }
    result.samples = samples;
  }
  return result;
}

}  // namespace shardwright::embedding
