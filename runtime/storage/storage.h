// A session's parameters and slots, by their names and ids, wherever and however the plan keeps them.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "arrays/box.h"
#include "graph/bfloat16.h"
#include "graph/model.h"

namespace shardwright {

/// Some elements of a whole tensor, as weight files have it. For a table, `box[0]` are ids, or the ranks of keys.
struct Extent {
  std::string tensor;
  Sizes shape;
  Box box;
  bool original;  ///< Several devices may hold the same elements. Exactly one of them holds the original.
};

enum class Access { Read, Write };

/// The elements of one row where they are stored, or none.
struct RowElements {
  std::byte* first = nullptr;
  bool is_bfloat16 = false;

  void read(int64_t start, std::span<float> to) const {
    if (!is_bfloat16) {
      std::copy_n(reinterpret_cast<const float*>(first) + start, to.size(), to.data());
      return;
    }
    const auto* halves = reinterpret_cast<const std::uint16_t*>(first) + start;
    std::transform(halves, halves + to.size(), to.data(), from_bfloat16);
  }
  void write(int64_t start, std::span<const float> from) const {
    if (!is_bfloat16) {
      std::ranges::copy(from, reinterpret_cast<float*>(first) + start);
      return;
    }
    std::ranges::transform(from, reinterpret_cast<std::uint16_t*>(first) + start,
                           [](float x) { return to_bfloat16(x); });
  }
};

/// What one device holds of a tensor, as floats. A call names a `window` of the tensor, whose elements are numbered in
/// row-major order, and moves those that the slice has too. So if a device has the rows 1::4 of a table,
/// `read({{0, 8}, {0, width}}, to)` fills the rows 1 and 5 of the 8 at `to`.
class Slice : public Extent {
 public:
  /// Gives `count` values, from the window's element `first` on.
  using Source = std::function<void(int64_t first, int64_t count, float* to)>;

  Slice(Extent extent, int64_t device) : Extent(std::move(extent)), device(device) {}
  virtual ~Slice() = default;

  virtual void read(const Box& window, float* to) = 0;
  /// For bfloat16, values are rounded to the nearest. They may be lost without a `commit`.
  virtual void write(const Box& window, const Source& source) = 0;
  virtual void commit() = 0;
  /// Of a table: the columns that it has of a row, if it has that.
  virtual RowElements row(int64_t number, Access access) = 0;

  Range columns() const { return box.size() > 1 ? box[1] : Range{0, 1}; }

  int64_t device;
  /// Then its box has rows that it lacks, and only one thread may use it at a time.
  bool is_indexed = false;
};

using Slices = std::vector<std::shared_ptr<Slice>>;

/// A slice may outlive this object. No program may run while one is in use.
class Storage {
 public:
  using Filter = std::function<bool(const Extent&)>;

  virtual ~Storage() = default;

  /// Only this process's can be read or written. That may fetch a copy of several slices that are next to each other in
  /// the list, which lasts until all of those are dropped.
  virtual Slices slices_on(int64_t device) = 0;
  /// If so, nothing is copied, and threads may work on different devices at once.
  virtual bool is_in_place() const = 0;
  /// Gives `work` this process's slices that are `wanted`, as many at a time as need no more than one copy, and commits
  /// them. Threads may share those.
  virtual void visit(const Filter& wanted, const std::function<void(const Slices&)>& work) = 0;
  void visit_each(const Filter& wanted, const std::function<void(Slice&)>& work) {
    visit(wanted, [&](const Slices& slices) { std::ranges::for_each(slices, [&](const auto& own) { work(*own); }); });
  }
  /// After loading, it makes whatever else the programs of that mode take, such as padding.
  virtual void complete(Mode mode) = 0;
};

}  // namespace shardwright
