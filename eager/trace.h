// Recording ops into a graph, and running that as one program. A single eager op is such a program too.
#pragma once

#include <map>
#include <set>
#include <variant>

#include "eager/state.h"
#include "graph/analysis/conversions.h"
#include "graph/expr.h"

namespace shardwright::eager {

class ModelWriter;

/// A traced function, compiled.
class Staged {
 public:
  Tensors run(const Tensors& arguments) const;

 private:
  friend class Trace;

  /// The number of an argument, a constant, or a variable.
  using Source = std::variant<size_t, Tensor, Variable>;

  static const Tensor& value_of(const Source& source, const Tensors& arguments);
  void check_conversions(const Tensors& arguments) const;

  std::shared_ptr<const Kernel> kernel_;  ///< Absent where there is nothing to compute.
  std::vector<Source> sources_;
  std::vector<NodeId> leaves_;  ///< Of the sources, in ascending order.
  ConversionCheck conversions_;
  std::vector<TensorType> types_;        ///< Of the function's results,
  std::vector<TensorType> dense_types_;  ///< and of the kernel's: their dense parts, and then the variables.
  Variables written_;
  Variables used_up_;
};

/// While it lives, this thread's ops, reads and assignments go into its graph instead of running.
class Trace {
 public:
  enum class Kind {
    Gradient,  ///< It is run once, and all that goes into it is known.
    Function,
    Model,
  };

  /// Notes the variables that are read while it is on the trace's stack. Each gets a node of its own to differentiate
  /// by.
  struct Watch {
    std::function<bool(const Variable&)> wants;
    Variables seen = {};
    std::map<std::uint64_t, NodeId> leaves = {};
    std::set<std::uint64_t> assigned = {};
  };

  explicit Trace(Kind kind);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  static Trace* current();
  /// The one that a traced tensor belongs to, which must be the current one.
  static Trace& of(const Tensor& tensor);

  /// The next argument, which is as `like` is.
  Tensor argument(const Tensor& like);
  Tensor wrap(Expr value);
  /// A tensor that is on the device becomes a constant.
  Expr expr(const Tensor& tensor);
  /// The same value as a new node.
  Expr alias(Expr value);

  Tensor read(const Variable& variable);
  void assign(const Variable& variable, const Tensor& value);
  bool knows(const Variable& variable) const { return slots_.contains(variable.internals()->number); }

  bool runs_again() const { return kind_ == Kind::Function; }

  /// Runs what one tensor needs, and assigns nothing.
  Tensor evaluate(const Tensor& tensor);
  Staged stage(const Tensors& results, bool assigns = true);

  Graph graph;
  std::vector<Watch*> watches;
  ModelWriter* model = nullptr;

 private:
  struct Slot {
    Variable variable;
    Tensor value;
    std::optional<NodeId> before;
    bool written = false;
  };

  Expr leaf(const TensorType& type, Staged::Source source);

  Kind kind_;
  std::uint64_t number_;
  size_t arguments_ = 0;
  std::map<NodeId, Staged::Source> sources_;
  std::map<const detail::TensorState*, NodeId> constants_;
  std::map<std::uint64_t, Slot> slots_;
};

/// With the ids and rows of each sparse one in its place.
Tensors dense_parts(const Tensors& tensors);

}  // namespace shardwright::eager
