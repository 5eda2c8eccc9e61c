// What ops of several families are built from.
#pragma once

#include "graph/layers/layer.h"

namespace shardwright {

inline constexpr int64_t kMostLayers = 1024;

/// The size of the last axis, on which dense layers work.
int64_t features(Expr x);

/// x times the parameter `name`, of [features, units].
Expr times_weight(const LayerContext& context, Expr x, const std::string& name, int64_t units);
/// With the parameters `prefix`weight and `prefix`bias.
Expr affine(const LayerContext& context, Expr x, const std::string& prefix, int64_t units, bool bias = true);

Attribute bias_initializer_attribute();

Expr gelu(Expr x);
Expr silu(Expr x);

using Activation = Expr (*)(Expr);
Attribute activation_attribute(std::string name, const std::string& usual, std::string meaning);
Activation read_activation(const Field& field);

Attribute widths_attribute(std::string meaning);
Sizes read_widths(const Field& field);
/// Layers named `prefix`0, `prefix`1, ...
Expr perceptron(const LayerContext& context, Expr x, const std::string& prefix, const Sizes& widths, Activation between,
                Activation last);

Expr stack(const std::vector<Expr>& parts, int64_t axis);
/// A reduction along one axis, repeated along it.
Expr across(Op reduction, Expr x, int64_t axis);

/// Numbers in the opposite order: -x of floats, and of integers -1 - x, which cannot overflow. Twice gives x again.
Expr order_reversed(Expr x);

Expr softmax(Expr x, int64_t axis);
Expr log_softmax(Expr x, int64_t axis);
/// Along the last axis, over the positions where `mask` holds. The others get 0, even if that is all of them.
Expr masked_softmax(Expr x, Expr mask);

/// Whether each of `length` positions, along a new last axis, lies below `lengths`.
Expr sequence_mask(Expr lengths, Dim length);

/// Refuses any shape but [batch, T, D].
void expect_sequence(Expr x, std::string_view role);
/// [B, T] of booleans, from a mask or from lengths.
Expr real_positions(Expr given, Expr keys);
/// Of a mask [B, T], only the last position of each row that it holds for.
Expr last_that_holds(Expr mask);
/// The attribute `num_heads`, which divides the first input's features.
int64_t read_heads(const LayerContext& context);

/// With a mean of 0 and a variance of 1 along the last axis.
Expr normalized(Expr x, double eps);
Expr dropped_out(const LayerContext& context, Expr x, double chance);

/// `x` in the shape of `like`. Broadcasting [B] against [B, 1] would silently compare every pair of samples.
Expr shaped_like(Expr x, std::string_view role, Expr like, std::string_view like_role);
/// [batch, 1] as [batch]. Any other shape stays.
Expr without_unit_column(Expr x);

}  // namespace shardwright
