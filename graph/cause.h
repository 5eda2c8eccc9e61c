// What a piece of work is done for. Costs, instructions and buffers all carry one.
#pragma once

#include <string>

namespace shardwright {

struct Cause {
  enum class Kind { Forward, Gradient, Update, Tables };

  std::string text;  ///< For people. Code asks `kind`, since a user's own names can read like any text.
  Kind kind = Kind::Forward;

  static Cause gradient_of(const std::string& name) { return {"the gradient of " + name, Kind::Gradient}; }
  static Cause update_of(const std::string& name) { return {"the update of " + name, Kind::Update}; }
  /// With the name first, for where there is little room: "logit, gradient".
  std::string label() const {
    if (kind == Kind::Gradient) return text.substr(gradient_of("").text.size()) + ", gradient";
    return kind == Kind::Update ? text.substr(update_of("").text.size()) + ", update" : text;
  }
  bool is_tables() const { return kind == Kind::Tables; }
  auto operator<=>(const Cause&) const = default;
};

}  // namespace shardwright
