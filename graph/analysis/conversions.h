// Integers that a conversion would change: rounded to float32 without a `cast`, or wrapped around to int32.
#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace shardwright {

/// float32 holds every integer up to this, and above it only some.
inline constexpr double kExactInFloat32 = 0x1p24;

/// Whether float32 or int32 holds an integer exactly. Not one that a double may itself have rounded.
bool holds_exactly(double integer, DType dtype);

/// Whether a node only repeats or reshapes its operand, or makes floats of it for an op that needs them.
bool keeps_values(const Node& node);
/// Those of the constant that a node is, or whose values it keeps. Empty for any other node.
std::vector<double> constant_values(const Graph& graph, NodeId id);

/// Whether a node is a Cast that must not change any of its integers.
bool must_be_exact(const Graph& graph, NodeId id);

template <typename Integer>
double largest_integer(std::span<const Integer> values) {
  Integer least = 0, most = 0;
  for (const Integer value : values) {
    least = std::min(least, value);
    most = std::max(most, value);
  }
  return std::max(-static_cast<double>(least), static_cast<double>(most));
}

/// Checks those Casts on the host, before a program runs.
///
/// The largest magnitude of each leaf bounds what is converted, and that nearly always settles it. Otherwise the
/// integers are computed: of `time - 1700000000` as the input of a `linear`, only the difference has to fit.
class ConversionCheck {
 public:
  struct Leaves {
    /// A conversion that needs a leaf which is absent is not checked. Without this function, none is absent.
    std::function<bool(NodeId)> has = {};
    /// Only asked of integers.
    std::function<double(NodeId)> largest;
    /// In row-major order. The samples after the real ones may be left out.
    std::function<std::vector<double>(NodeId)> values;
    int64_t samples = 0;
  };
  struct Fault {
    std::string message;
    std::optional<int64_t> sample;
  };

  ConversionCheck() = default;
  /// For what `results` need. The host knows the values of the leaves that are `given`.
  ConversionCheck(const Graph& graph, const std::vector<NodeId>& results, const std::vector<NodeId>& given);

  bool empty() const { return conversions_.empty(); }
  std::optional<Fault> find(const Leaves& leaves) const;

 private:
  struct Conversion {
    NodeId cast;
    std::vector<NodeId> integers;  ///< The operand, last, and the integers that it is made of.
    bool on_host;                  ///< Otherwise it depends on parameters too, and its bound has to fit.
  };

  std::optional<Fault> evaluate(const Conversion& conversion, const Leaves& leaves) const;
  std::string describe(const Conversion& conversion, const std::string& value) const;

  Graph graph_;
  std::vector<Conversion> conversions_;
};

}  // namespace shardwright
