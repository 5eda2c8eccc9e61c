#include "data/formats/tables/columns.h"

#include <arrow/array.h>
#include <arrow/array/builder_binary.h>
#include <arrow/array/concatenate.h>
#include <arrow/compute/cast.h>
#include <arrow/extension_type.h>

#include <bit>
#include <cstring>
#include <deque>
#include <numeric>
#include <set>
#include <span>

#include "data/spelling.h"

namespace shardwright {
namespace {

using TypePointer = std::shared_ptr<arrow::DataType>;

TypePointer storage_type(const TypePointer& type) {
  return type->id() == arrow::Type::EXTENSION ? static_cast<const arrow::ExtensionType&>(*type).storage_type() : type;
}

ArrayPointer storage_of(const ArrayPointer& array) {
  return array->type_id() == arrow::Type::EXTENSION ? static_cast<const arrow::ExtensionArray&>(*array).storage()
                                                    : array;
}

/// A map is a list of structs with a key and a value.
bool is_list_type(const TypePointer& type) {
  const arrow::Type::type id = storage_type(type)->id();
  return arrow::is_list(id) || id == arrow::Type::MAP;
}

struct NamedField {
  std::string name;
  FieldPath path;
  bool is_leaf;
};

void add_fields(const arrow::FieldVector& fields, const std::string& prefix, const FieldPath& above,
                std::vector<NamedField>& all) {
  for (int i = 0; i < std::ssize(fields); ++i) {
    const std::string name = prefix + fields[i]->name();
    FieldPath path = above;
    path.push_back(i);
    all.push_back({name, path, true});
    TypePointer type = storage_type(fields[i]->type());
    for (; is_list_type(type); type = storage_type(type->field(0)->type())) path.push_back(0);
    if (type->id() != arrow::Type::STRUCT) continue;
    all.back().is_leaf = false;
    add_fields(type->fields(), name + ".", path, all);
  }
}

/// All values of the lists, and where each list starts. A null list is empty.
std::pair<ArrayPointer, Sizes> flatten(const ArrayPointer& array, const ArrowChecker& check) {
  const auto of = [&](const auto& lists) {
    Sizes starts = {0};
    for (int64_t i = 0; i < lists.length(); ++i)
      starts.push_back(starts.back() + (lists.IsNull(i) ? 0 : lists.value_length(i)));
    return std::pair(check(lists.Flatten(pool())), std::move(starts));
  };
  const ArrayPointer lists = storage_of(array);
  if (lists->type_id() == arrow::Type::LARGE_LIST) return of(static_cast<const arrow::LargeListArray&>(*lists));
  if (lists->type_id() == arrow::Type::FIXED_SIZE_LIST)
    return of(static_cast<const arrow::FixedSizeListArray&>(*lists));
  return of(static_cast<const arrow::ListArray&>(*lists));
}

/// A list of structs gives lists of their member, which is null where the struct is.
ArrayPointer member_at(const ArrayPointer& array, std::span<const int> path, const ArrowChecker& check) {
  if (path.empty()) return array;
  if (!is_list_type(array->type())) {
    const ArrayPointer members = storage_of(array);
    return member_at(check(static_cast<const arrow::StructArray&>(*members).GetFlattenedField(path[0], pool())),
                     path.subspan(1), check);
  }
  const auto [values, starts] = flatten(array, check);
  const arrow::Int64Array offsets(std::ssize(starts), arrow::Buffer::FromVector(starts));
  return check(arrow::LargeListArray::FromArrays(offsets, *member_at(values, path.subspan(1), check), pool()));
}

ArrayPointer column_at(const arrow::RecordBatch& rows, const FieldPath& path, const ArrowChecker& check) {
  return member_at(rows.column(path[0]), std::span(path).subspan(1), check);
}

TypePointer value_type_of(const arrow::Array& array) {
  return array.type_id() == arrow::Type::DICTIONARY
             ? static_cast<const arrow::DictionaryType&>(*array.type()).value_type()
             : array.type();
}

bool is_text(arrow::Type::type type) { return arrow::is_string(type) || type == arrow::Type::STRING_VIEW; }

bool holds_bytes(arrow::Type::type type) {
  return arrow::is_base_binary_like(type) || arrow::is_binary_view_like(type) || type == arrow::Type::FIXED_SIZE_BINARY;
}

/// Of texts or bytes, or a dictionary of them. Arrow's casts know no dictionary of views, which Polars writes, and on a
/// slice they take time for all rows before it.
template <typename Visit>
void for_each_bytes(const arrow::Array& array, Visit visit) {
  const auto* coded =
      array.type_id() == arrow::Type::DICTIONARY ? static_cast<const arrow::DictionaryArray*>(&array) : nullptr;
  const auto of = [&](const auto& values) {
    for (int64_t i = 0; i < array.length(); ++i)
      visit(array.IsNull(i) ? std::nullopt : values[coded != nullptr ? coded->GetValueIndex(i) : i]);
  };
  const arrow::Array& values = coded != nullptr ? *coded->dictionary() : array;
  if (arrow::is_binary_view_like(values.type_id())) return of(static_cast<const arrow::BinaryViewArray&>(values));
  if (arrow::is_large_binary_like(values.type_id())) return of(static_cast<const arrow::LargeBinaryArray&>(values));
  if (arrow::is_binary_like(values.type_id())) return of(static_cast<const arrow::BinaryArray&>(values));
  of(static_cast<const arrow::FixedSizeBinaryArray&>(values));
}

/// The same pointer if it has no views.
TypePointer without_views(const TypePointer& type) {
  const arrow::Type::type id = type->id();
  if (arrow::is_binary_view_like(id)) return is_text(id) ? arrow::large_utf8() : arrow::large_binary();
  if (id == arrow::Type::DICTIONARY) {
    const TypePointer& values = static_cast<const arrow::DictionaryType&>(*type).value_type();
    return arrow::is_binary_view_like(values->id()) ? without_views(values) : type;
  }
  arrow::FieldVector fields = type->fields();
  for (auto& field : fields) {
    if (const TypePointer plain = without_views(field->type()); plain != field->type()) field = field->WithType(plain);
  }
  if (fields == type->fields()) return type;
  if (id == arrow::Type::STRUCT) return arrow::struct_(fields);
  if (id == arrow::Type::LIST) return arrow::list(fields[0]);
  return id == arrow::Type::LARGE_LIST ? arrow::large_list(fields[0]) : type;
}

/// Writers take no dictionary of views.
ArrayPointer without_views(const ArrayPointer& array, const ArrowChecker& check) {
  const TypePointer type = without_views(array->type());
  if (type == array->type()) return array;
  if (type->num_fields() == 0) {
    arrow::LargeBinaryBuilder builder(pool());
    for_each_bytes(*array, [&](std::optional<std::string_view> value) { check(builder.AppendOrNull(value)); });
    return check(check(builder.Finish())->View(type));
  }
  // The copy's children have only what its rows use.
  const auto copy = check(arrow::Concatenate({array}, pool()))->data()->Copy();
  copy->type = type;
  for (auto& child : copy->child_data) child = without_views(arrow::MakeArray(child), check)->data();
  return arrow::MakeArray(copy);
}

/// Of an array of numbers. It looks at 64 of them at a time.
template <typename Visit>
void for_each_null(const arrow::Array& array, Visit visit) {
  if (array.null_count() == 0) return;
  const int64_t start = array.offset(), end = start + array.length();
  for (int64_t first = start / 8 * 8; first < end; first += 64) {
    std::uint64_t valid = 0;
    std::memcpy(&valid, array.null_bitmap_data() + first / 8, std::min<int64_t>((end - first + 7) / 8, sizeof valid));
    for (std::uint64_t nulls = ~valid; nulls != 0; nulls &= nulls - 1) {
      if (const int64_t bit = first + std::countr_zero(nulls); bit >= start && bit < end) visit(bit - start);
    }
  }
}

/// What the texts of a chunk lie in.
struct TextStorage {
  arrow::ArrayVector arrays;
  std::deque<std::string> spelled;
};

/// Dates, decimals and the like are read as their text.
void read_values(ArrayPointer array, const Names& missing, const ArrowChecker& check, Column& column,
                 TextStorage& storage) {
  const auto as = [&](const std::shared_ptr<arrow::DataType>& type) {
    return array = check(arrow::compute::Cast(*array, type));
  };
  if (array->type_id() == arrow::Type::DICTIONARY && !holds_bytes(value_type_of(*array)->id()))
    as(value_type_of(*array));
  bool is_uuid = false;
  if (array->type_id() == arrow::Type::EXTENSION) {
    const auto& extended = static_cast<const arrow::ExtensionArray&>(*array);
    const std::string name = extended.extension_type()->extension_name();
    is_uuid = name == "arrow.uuid";
    if (name == "arrow.bool8") column.type = Datum::Type::Boolean;
    array = ArrayPointer(extended.storage());
  }
  const arrow::Type::type type = value_type_of(*array)->id();
  const int64_t count = array->length();
  if (arrow::is_integer(type)) {
    column.kind = type == arrow::Type::UINT64 ? Datum::Kind::Unsigned : Datum::Kind::Signed;
    if (type != arrow::Type::UINT64 && type != arrow::Type::INT64) as(arrow::int64());
    const auto* values = array->data()->GetValues<std::uint64_t>(1);
    column.integers.assign(values, values + count);
    if (array->null_count() > 0) column.nulls.resize(count);
    for_each_null(*array, [&](int64_t i) { column.nulls[i] = true; });
    return;
  }
  if (arrow::is_floating(type)) {
    column.kind = Datum::Kind::Real;
    if (type != arrow::Type::DOUBLE) column.precision = type == arrow::Type::FLOAT ? kFloatPrecision : kHalfPrecision;
    const auto widen = [&](const auto* values) { column.reals.assign(values, values + count); };
    type == arrow::Type::FLOAT ? widen(array->data()->GetValues<float>(1))
                               : widen(as(arrow::float64())->data()->GetValues<double>(1));
    for_each_null(*array, [&](int64_t i) { column.reals[i] = NAN; });
    return;
  }

  if (arrow::is_decimal(type)) column.type = Datum::Type::Decimal;
  if (type == arrow::Type::DURATION) column.type = Datum::Type::Duration;
  const bool is_bytes = holds_bytes(type) && !is_text(type);
  storage.arrays.push_back(holds_bytes(type) ? array : as(arrow::large_utf8()));
  std::string room;
  column.texts.reserve(count);
  for_each_bytes(*array, [&](std::optional<std::string_view> value) {
    std::string_view text;
    if (value && is_uuid) {
      text = room = text_of_uuid(*value);
    } else if (value) {
      text = is_bytes ? text_of_bytes(*value, room) : trimmed(*value);
    }
    if (text.data() == room.data()) text = storage.spelled.emplace_back(room);
    column.texts.push_back(contains(missing, text) ? "" : text);
  });
}

}  // namespace

Names leaf_names(const arrow::Schema& schema) {
  std::vector<NamedField> all;
  add_fields(schema.fields(), "", {}, all);
  std::set<std::string> seen;
  std::erase_if(all, [&](const NamedField& field) { return !field.is_leaf || !seen.insert(field.name).second; });
  return collect(all, &NamedField::name);
}

std::vector<FieldPath> field_paths(const arrow::Schema& schema, const Wanted& wanted, const std::string& place) {
  std::vector<NamedField> all;
  add_fields(schema.fields(), "", {}, all);
  const ColumnNames outer(schema.field_names()), any(collect(all, &NamedField::name));
  std::vector<FieldPath> paths;
  for (const Names* list : {&wanted.columns, &wanted.kept}) {
    for (const std::string& name : *list) {
      paths.push_back(at_place(
          place, [&] { return outer.has(name) ? FieldPath{outer.index_of(name)} : all[any.index_of(name)].path; }));
    }
  }
  return paths;
}

Chunk convert_rows(const DataFile& file, const Wanted& wanted, const arrow::RecordBatch& rows,
                   const std::vector<FieldPath>& paths, int64_t first_row) {
  Chunk chunk{.lines = Sizes(rows.num_rows())};
  std::iota(chunk.lines.begin(), chunk.lines.end(), first_row);
  const auto storage = std::make_shared<TextStorage>();
  chunk.storage = storage;
  for (const std::string& name : wanted.columns) {
    const ArrowChecker check{file.path.string() + ": column " + quote(name)};
    ArrayPointer array = column_at(rows, paths[chunk.columns.size()], check);
    Column& column = chunk.columns.emplace_back();
    if (is_list_type(array->type())) std::tie(array, column.starts) = flatten(array, check);
    if (is_list_type(array->type())) {
      const Sizes outer = std::move(column.starts);
      Sizes inner;
      std::tie(array, inner) = flatten(array, check);
      column.is_nested = true;
      column.cells = *std::ranges::upper_bound(outer.begin(), outer.end() - 1, 0);
      column.starts = {0};
      for (int64_t row = 0; row < chunk.rows(); ++row) {
        const int64_t count = outer[row + 1] - outer[row];
        if (count != column.cells && count > 0)
          bad_input(file.place(first_row + row, name), "it has {}, and a row before it {}; give each as many",
                    counted(count, "list"), column.cells);
        for (int64_t cell = 1; cell <= column.cells; ++cell)
          column.starts.push_back(inner[outer[row] + std::min(cell, count)]);
      }
    }
    if (const auto type = storage_type(array->type()); type->id() == arrow::Type::STRUCT && type->num_fields() > 0)
      bad_input(check.place, "it holds a struct; name one of its members, as in {}",
                quote(name + "." + type->field(0)->name()));
    if (arrow::is_nested(storage_type(array->type())->id()))
      bad_input(check.place, "it holds {}; store numbers or text, alone, in lists or in lists of lists",
                array->type()->ToString());
    read_values(array, wanted.text.missing, check, column, *storage);
  }
  arrow::FieldVector fields;
  arrow::ArrayVector kept;
  for (const std::string& name : wanted.kept) {
    const ArrowChecker check{file.path.string() + ": column " + quote(name)};
    kept.push_back(without_views(column_at(rows, paths[wanted.columns.size() + kept.size()], check), check));
    fields.push_back(arrow::field(name, kept.back()->type()));
  }
  if (!kept.empty()) chunk.kept = arrow::RecordBatch::Make(arrow::schema(fields), chunk.rows(), kept);
  return chunk;
}

}  // namespace shardwright
