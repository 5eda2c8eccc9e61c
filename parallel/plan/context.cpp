#include "parallel/plan/context.h"

#include "parallel/blocks/bfloat16.h"
#include "parallel/plan/constants.h"

namespace shardwright {

Value LoweringContext::for_the_wire(Value x) const {
  return model.bfloat16_exchanges && devices() > 1 && x.dtype() == DType::Float32 ? narrow_to_bfloat16(x) : x;
}

DeviceData::DeviceData(Builder& builder, const LoweringContext& context, bool with_shards) : context_(context) {
  const std::vector<ConstantType> types = constant_types(context.plan, context.layout);
  const auto add = [&](int64_t index) {
    const Sizes& shape = types[index].shape;
    return builder.argument({Role::Constant,
                             types[index].name,
                             {DType::Int32, shape},
                             Sharding::by_device(std::ssize(shape), builder.mesh()),
                             index});
  };
  device_ = reshape(add(0), {});
  if (context.layout.groups.empty()) return;
  groups_ = add(1);
  if (with_shards) shards_ = add(2);
}

Value DeviceData::part(const Sizes& mesh_axes) const {
  const Mesh& mesh = context_.plan.mesh;
  if (mesh_axes == mesh.all_axes()) return device_;
  Sizes parts = first_integers(mesh.devices());
  for (int64_t& device : parts) device = mesh.part_of(device, mesh_axes);
  return gather(device_.builder->integers(parts), device_);
}

Value DeviceData::global_positions(const Sizes& shape, int64_t axis, const Sizes& mesh_axes) const {
  const Value local = device_.builder->iota(shape, axis);
  return mesh_axes.empty() ? local : local + part(mesh_axes) * shape[axis];
}

RowStore DeviceData::store(int64_t group, bool per_row) const {
  const Layout& layout = context_.layout;
  return {layout.packing(layout.groups[group], per_row),
          group_field(group, per_row ? group_fields::FirstRowLine : group_fields::FirstLine)};
}

Port state_port(const Layout& layout, int64_t index) {
  const StateBuffer& buffer = layout.buffers[index];
  return {.role = Role::State,
          .name = buffer.name,
          .type = {buffer.dtype, buffer.shape},
          .sharding = buffer.sharding,
          .index = index,
          .row_tile = buffer.row_tile};
}

}  // namespace shardwright
