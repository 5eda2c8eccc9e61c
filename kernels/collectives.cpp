// Collectives among devices that share their memory. Each element is read where it lies, and written once.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "kernels/kernel.h"
#include "parallel/ir/program.h"

namespace shardwright {
namespace {

constexpr int64_t kLeastBytesOfATask = 128 << 10;

/// An array that is cut along one axis, as [outer, parts, inner] in elements. A part is `outer` runs.
struct PartRuns {
  int64_t parts;
  int64_t inner;

  PartRuns(const KernelArray& array, int64_t axis, int64_t count)
      : parts(axis < 0 ? 1 : count),
        inner(product(Sizes(array.shape.begin() + std::max<int64_t>(axis, 0), array.shape.end())) / parts) {}
  /// Of element `at` of a part.
  int64_t offset(int64_t part, int64_t at) const { return (at / inner * parts + part % parts) * inner + at % inner; }
  int64_t left_in_run(int64_t at) const { return inner - at % inner; }
};

/// The last operand is [groups, members]: the devices that exchange with each other.
class DeviceGroups {
 public:
  explicit DeviceGroups(const KernelCall& call)
      : devices_(call.devices()),
        numbers_(call.operands.back().all<const std::uint32_t>()),
        members_(call.operands.back().shape[1]) {}

  int64_t members() const { return members_; }
  /// Those of all groups in turn.
  int64_t places() const { return std::ssize(numbers_); }
  const KernelCall& at(int64_t place) const { return devices_[std::min<size_t>(numbers_[place], devices_.size() - 1)]; }
  const KernelCall& beside(int64_t place, int64_t member) const { return at(place - place % members_ + member); }

 private:
  std::span<const KernelCall> devices_;
  std::span<const std::uint32_t> numbers_;
  int64_t members_;
};

/// Calls `work(piece, first, end)` for runs of the `size` elements of each piece.
template <typename Work>
void for_runs_of_pieces(const KernelCall& call, int64_t pieces, int64_t size, int64_t bytes_each, Work work) {
  if (size == 0) return;
  call.workers.for_runs(pieces * size, ceil_div(kLeastBytesOfATask, bytes_each), [&](int64_t first, int64_t end) {
    for (int64_t piece = first / size; piece * size < end; ++piece)
      work(piece, std::max<int64_t>(first - piece * size, 0), std::min(end - piece * size, size));
  });
}

template <typename T>
SHARDWRIGHT_IN_KERNEL void combine_terms(Reduction reduction, T* __restrict total, const T* __restrict more,
                                         int64_t count) {
  if (reduction == Reduction::Sum) {
    // Integers wrap around.
    using Wide = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>, std::type_identity<T>>::type;
    for (int64_t i = 0; i < count; ++i)
      total[i] = static_cast<T>(static_cast<Wide>(total[i]) + static_cast<Wide>(more[i]));
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    const bool wins = reduction == Reduction::Max ? more[i] > total[i] : more[i] < total[i];
    if (wins || std::isnan(static_cast<float>(more[i]))) total[i] = more[i];
  }
}

/// Elements `first` to `end` of the part that belongs to `place`. With one part, all members get it.
template <typename T>
SHARDWRIGHT_IN_KERNEL void reduce_run(const DeviceGroups& groups, const PartRuns& cut, Reduction reduction,
                                      int64_t place, int64_t first, int64_t end) {
  std::array<T, 2048> total;
  for (int64_t at = first, count = 0; at < end; at += count) {
    count = std::min({end - at, cut.left_in_run(at), std::ssize(total)});
    const int64_t offset = cut.offset(place, at);
    const auto term = [&](int64_t member) {
      return static_cast<const T*>(groups.beside(place, member).operands[0].data) + offset;
    };
    std::copy_n(term(0), count, total.begin());
    for (int64_t member = 1; member < groups.members(); ++member)
      combine_terms(reduction, total.data(), term(member), count);
    for (int64_t to = place; to < place + (cut.parts == 1 ? groups.members() : 1); ++to)
      std::copy_n(total.begin(), count, static_cast<T*>(groups.at(to).results[0].data) + at);
  }
}

template <typename T>
void reduce_parts_of(const KernelCall& call) {
  const DeviceGroups groups(call);
  const PartRuns cut(call.operands[0], call.attributes.at("split"), groups.members());
  const auto reduction = static_cast<Reduction>(call.attributes.at("reduction"));
  const int64_t step = cut.parts == 1 ? groups.members() : 1;
  for_runs_of_pieces(call, groups.places() / step, product(call.results[0].shape), sizeof(T) * groups.members(),
                     [&](int64_t piece, int64_t first, int64_t end) {
                       run_with<reduce_run<T>>(call.instructions, groups, cut, reduction, piece * step, first, end);
                     });
}

}  // namespace

void exchange_parts(const KernelCall& call) {
  const DeviceGroups groups(call);
  const int64_t members = groups.members(), bytes = call.operands[0].element_bytes;
  const PartRuns sent(call.operands[0], call.attributes.at("split"), members);
  const PartRuns received(call.results[0], call.attributes.at("joined"), members);
  const auto copy = [&](int64_t piece, int64_t first, int64_t end) {
    const int64_t place = piece / members, sender = piece % members;
    const auto* from = static_cast<const std::byte*>(groups.beside(place, sender).operands[0].data);
    auto* to = static_cast<std::byte*>(groups.at(place).results[0].data);
    for (int64_t at = first, count = 0; at < end; at += count) {
      count = std::min({end - at, sent.left_in_run(at), received.left_in_run(at)});
      std::memcpy(to + received.offset(sender, at) * bytes, from + sent.offset(place, at) * bytes, count * bytes);
    }
  };
  for_runs_of_pieces(call, groups.places() * members, product(call.results[0].shape) / members, bytes, copy);
}

void reduce_parts(const KernelCall& call) {
  if (call.attributes.at("floats") != 0) return reduce_parts_of<float>(call);
  call.results[0].element_bytes == sizeof(int64_t) ? reduce_parts_of<int64_t>(call)
                                                   : reduce_parts_of<std::int32_t>(call);
}

}  // namespace shardwright
