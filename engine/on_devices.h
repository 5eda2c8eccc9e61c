// An engine's tables on their devices, and the two halves of a step.
#pragma once

#include "engine/bags.h"
#include "runtime/session.h"

namespace shardwright::embedding {

class OnDevices {
 public:
  /// What `update` needs of the `look_up` before it.
  struct Route {
    Compiled compiled;
    std::vector<Handles> arrays;
    int64_t own_samples;
    int64_t samples;
    double most_gain;          ///< No bag's gains have larger magnitudes together.
    bool was_refused = false;  ///< For its gradients. Others may still come.
    std::shared_ptr<OpenStep> on_host = {};
  };

  /// One that the devices have been given.
  struct Lookup {
    Route route;  ///< Without its arrays.
    bool trains;
    const Program* program;
    std::vector<Handles> results;
  };

  OnDevices(Spec spec, Compiled compiled, std::shared_ptr<Runtime> runtime);

  const Compiled& compiled() const { return compiled_; }
  const Spec& spec() const { return spec_; }
  DeviceSession& session() { return session_; }

  /// As these devices need it.
  const EmittedProgram& program(const std::string& name);
  /// Makes the programs hold at least that much, for each feature.
  void reserve(const std::vector<std::pair<int64_t, bool>>& ids_and_weights);
  /// Refuses what does not fit a batch, and makes room for the rest.
  void admit(const FeatureBags& bags, bool may_be_empty);
  /// Of bags that were admitted. It does not wait.
  Lookup begin_lookup(const FeatureBags& bags, bool trains);
  /// Waits for the activations. A lookup that trains leaves its `route`.
  HostArrays finish_lookup(const Lookup& lookup, std::optional<Route>& route);
  /// It waits only if the gradients are so large that the devices may refuse them.
  void update(Route& route, const ArrayViews& gradients, std::vector<float> rates);

 private:
  void use(const Compiled& compiled);
  Batch pack(const Program& program, const FeatureBags& bags);

  Spec spec_;
  Compiled compiled_;
  Compiled in_use_;                                 ///< A step ends with the programs that it began with.
  std::map<std::string, EmittedProgram> prepared_;  ///< Of `compiled_`.
  DeviceSession session_;
};

}  // namespace shardwright::embedding
