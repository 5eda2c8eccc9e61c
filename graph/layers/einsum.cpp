#include "graph/layers/einsum.h"

#include <algorithm>
#include <map>

namespace shardwright {
namespace {

/// A tensor with a letter for each axis.
struct Lettered {
  Expr value;
  Sizes letters;
};

/// The letters of each operand, and then those of the result.
std::vector<Sizes> read_equation(const Field& equation, size_t operands) {
  std::string text = equation.text();
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  if (arrow == std::string::npos) equation.refuse(R"(write the result's letters after "->", as in "bse,ed->bsd")");
  std::vector<Sizes> terms(1);
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (i == arrow || (letter == ',' && i < arrow)) {
      terms.emplace_back();
    } else if (i != arrow + 1) {
      if ((letter < 'a' || letter > 'z') && (letter < 'A' || letter > 'Z'))
        equation.refuse(R"(name every axis by a letter from a to z or A to Z, as in "bse,ed->bsd")");
      if (contains(terms.back(), int64_t{letter}))
        equation.refuse(fmt::format("{} stands twice for one tensor, so give each of its axes another letter", letter));
      terms.back().push_back(letter);
    }
  }
  if (terms.size() != operands + 1)
    equation.refuse(
        fmt::format("the node has {}, so give letters for as many", counted(static_cast<int64_t>(operands), "input")));
  return terms;
}

/// What each letter stands for, once axes of size 1 are stretched.
std::map<int64_t, Dim> dims_of_letters(const Field& equation, const std::vector<Sizes>& terms,
                                       const std::vector<Expr>& operands) {
  std::map<int64_t, Dim> all;
  for (size_t side = 0; side < operands.size(); ++side) {
    const Dims dims = operands[side].dims();
    if (dims.size() != terms[side].size()) {
      equation.refuse(fmt::format("the {} input has the shape {}, so give it {}", side == 0 ? "first" : "second",
                                  to_string(dims), counted(std::ssize(dims), "letter")));
    }
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      Dim& dim = all[terms[side][axis]];
      if (dim == Dim{}) dim = dims[axis];
      if (dims[axis] == dim || dims[axis] == Dim{}) continue;
      equation.refuse(
          fmt::format("the inputs have the shapes {} and {}, which differ in {}; its sizes must be equal or 1",
                      to_string(operands[0].dims()), to_string(dims), static_cast<char>(terms[side][axis])));
    }
  }
  for (const int64_t letter : terms.back()) {
    if (!all.contains(letter))
      equation.refuse(fmt::format("no input has the result's {}, so leave it out", static_cast<char>(letter)));
  }
  return all;
}

Lettered without_unit_axes(Expr x, const Sizes& letters) {
  Dims dims;
  Sizes kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dims()[axis] == Dim{}) continue;
    dims.push_back(x.dims()[axis]);
    kept.push_back(letters[axis]);
  }
  return {reshape(x, dims), kept};
}

/// Sums over the letters that neither `other` nor `result` has.
Lettered summed_alone(const Lettered& x, const Sizes& other, const Sizes& result) {
  Sizes axes, kept;
  for (int64_t axis = 0; axis < x.value.rank(); ++axis) {
    const int64_t letter = x.letters[axis];
    contains(other, letter) || contains(result, letter) ? kept.push_back(letter) : axes.push_back(axis);
  }
  return {reduce(Op::ReduceSum, x.value, axes), kept};
}

/// With the axes of `result`, of which it has some.
Expr arranged_as(const Lettered& x, const Sizes& result, const Dims& dims) {
  Sizes order, axes;
  for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
    if (!contains(x.letters, result[axis])) continue;
    order.push_back(position_in(x.letters, result[axis]));
    axes.push_back(axis);
  }
  const Expr ordered = transpose(x.value, order);
  return axes.size() == dims.size() ? ordered : make_node(Op::Broadcast, {ordered}, attributes::Broadcast{dims, axes});
}

/// Primitives number their labels from 0.
Expr contracted(const Lettered& a, const Lettered& b, const Sizes& result) {
  Sizes all = a.letters;
  all.insert(all.end(), b.letters.begin(), b.letters.end());
  sort_distinct(all);
  const auto numbered = [&](const Sizes& letters) {
    return collect(letters, [&](int64_t letter) -> int64_t { return position_in(all, letter); });
  };
  return einsum(a.value, b.value, {numbered(a.letters), numbered(b.letters), numbered(result)});
}

}  // namespace

Expr einsum_of(const Field& equation, const std::vector<Expr>& operands) {
  const std::vector<Sizes> terms = read_equation(equation, operands.size());
  const std::map<int64_t, Dim> dim_of = dims_of_letters(equation, terms, operands);
  const auto dims_of = [&](const Sizes& letters) {
    return collect(letters, [&](int64_t letter) { return dim_of.at(letter); });
  };
  // Axes of size 1 are left out until the end, so nothing has to be stretched.
  Sizes result = terms.back();
  std::erase_if(result, [&](int64_t letter) { return dim_of.at(letter) == Dim{}; });
  const Dims dims = dims_of(result), whole = dims_of(terms.back());

  Lettered a = without_unit_axes(to_float(operands[0]), terms[0]);
  if (operands.size() == 1) return reshape(arranged_as(summed_alone(a, {}, result), result, dims), whole);
  Lettered b = without_unit_axes(to_float(operands[1]), terms[1]);
  a = summed_alone(a, b.letters, result);
  b = summed_alone(b, a.letters, result);
  if (std::ranges::any_of(a.letters, [&](int64_t letter) { return !contains(result, letter); }))
    return reshape(contracted(a, b, result), whole);
  const Expr left = arranged_as(a, result, dims);
  return reshape(left * arranged_as(b, result, dims), whole);
}

}  // namespace shardwright
