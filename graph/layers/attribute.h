// An op's attributes, as the loader, the schema and the manual know them.
#pragma once

#include <string>

#include "graph/expr.h"
#include "support/json_field.h"

namespace shardwright {

inline constexpr int64_t kLargestWidth = int64_t{1} << 24;

struct Attribute {
  std::string name;
  std::string schema;  ///< What its value may be, as JSON Schema.
  std::string meaning;
  std::string usual = {};  ///< Its default as JSON, which is filled in before the op reads it.
  bool is_required = false;
  /// A node that shares another's parameters inherits it.
  bool shapes_parameters = false;
};

Attribute required(Attribute attribute);
Attribute sizing(Attribute attribute);

namespace schemas {

inline constexpr const char* kBoolean = R"({"type": "boolean"})";
inline constexpr const char* kText = R"({"type": "string"})";
inline constexpr const char* kAxis = R"({"type": "integer", "minimum": -8, "maximum": 7})";
inline constexpr const char* kPositive = R"({"type": "number", "minimum": 1e-30, "maximum": 3e38})";

std::string integer(int64_t least, int64_t most = kLargestWidth);
std::string number(double least, double most = Field::kLargestNumber);
std::string words(const Names& choices);
std::string list(const std::string& item, int64_t least, int64_t most);
std::string either(const std::string& one, const std::string& other);
std::string axes();
/// What `read_dims` takes.
std::string dims();

}  // namespace schemas

/// Counts a negative axis from the end. With `added`, it is one of a result that has that many more.
int64_t read_axis(const Field& field, Expr x, int64_t added = 0);
/// Distinct ones, in the order given.
Sizes read_axes(const Field& list, Expr x);
/// An axis that may be cut or rearranged, which the batch may not.
int64_t read_fixed_axis(const Field& field, Expr x);

/// A list of sizes and "batch", which is refused where there is no `batch`.
Dims read_dims(const Field& list, std::optional<Dim> batch);

const Choices<DType>& dtypes();

}  // namespace shardwright
