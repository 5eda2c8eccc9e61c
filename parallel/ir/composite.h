// What an exchange can put into a program beside ordinary ops: a back end's own kernel, and arguments that the host
// prepares.
#pragma once

#include "graph/model.h"
#include "parallel/ir/builder.h"
#include "parallel/target/usage.h"

namespace shardwright {

/// How a composite is printed.
struct CustomCall {
  std::string target;  ///< The kernel's name, as in `Target::kernels`.
  std::string backend_config;
  std::string remark;                            ///< For whoever reads the program.
  std::shared_ptr<const Program> function = {};  ///< One that the kernel calls.
  /// If this is given, the results come as a tuple, and what takes each out of it has these attributes.
  std::optional<std::string> tuple_attributes = {};
};

/// One instruction that stands for a kernel. Where a back end lacks it, `prepare_for` puts `expand` in its place.
class Composite {
 public:
  virtual ~Composite() = default;

  virtual CustomCall call() const = 0;
  /// The same results, from ordinary ops.
  virtual Values expand(const Values& operands) const = 0;
  /// The same call, for staged buffers that need `room` times what was planned.
  virtual std::shared_ptr<const Composite> with_room(int64_t room) const = 0;

  /// The operand whose memory a result takes over.
  virtual size_t overwritten(size_t result) const = 0;
  virtual double scratch_bytes() const = 0;
  /// Expected, and without the network.
  virtual Usage usage(const Chip& chip) const = 0;
  /// The operands of the all-to-alls among all devices that happen inside it, at their expected sizes.
  virtual std::vector<ArrayType> all_to_alls() const = 0;
};

/// Describes arguments that the host works out from each batch. The runtime has a `HostStage` that fills them.
class Staging {
 public:
  virtual ~Staging() = default;

  virtual Exchange exchange() const = 0;
  /// The model's inputs that the host reads.
  virtual Sizes inputs() const = 0;
  /// What the manifest tells a caller who fills the buffers without our runtime.
  virtual Json describe(const Model& model) const = 0;
  /// For a run in which a batch needed more room than was planned.
  virtual std::string overflow_warning() const = 0;
};

}  // namespace shardwright
