#include "serving/protocol/response.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cfloat>
#include <cstring>

#include "run/common.h"
#include "support/json.h"

namespace shardwright::serving {
namespace {

std::string json_text(std::string_view text) { return one_line(Json(std::string(text))); }

std::string_view datatype_of(const OutputColumn& output) {
  if (output.values != nullptr) return "BYTES";
  if (output.dtype == DType::Float32) return "FP32";
  return output.dtype == DType::Bool ? "BOOL" : (output.dtype == DType::Int32 ? "INT32" : "INT64");
}

Sizes with_rows(int64_t rows, Sizes shape) {
  shape.insert(shape.begin(), rows);
  return shape;
}

template <typename T, typename Visit>
void for_each_element(const std::vector<char>& bytes, Visit visit) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(T)) {
    T value;
    std::memcpy(&value, &bytes[at], sizeof value);
    visit(value);
  }
}

/// Empty where there is no item.
std::string_view value_of_id(const OutputColumn& output, std::int32_t id) {
  return id < 0 ? std::string_view() : std::string_view(output.values->at(id - output.first_id));
}

void append_binary(const OutputColumn& output, const std::vector<char>& bytes, std::string& to) {
  if (output.values == nullptr) {
    to.append(bytes.begin(), bytes.end());
    return;
  }
  for_each_element<std::int32_t>(bytes, [&](std::int32_t id) {
    const std::string_view text = value_of_id(output, id);
    const auto length = static_cast<std::uint32_t>(text.size());
    to.append(reinterpret_cast<const char*>(&length), sizeof length).append(text);
  });
}

void append_json(const OutputColumn& output, const std::vector<char>& bytes, std::string& to) {
  const auto add_number = [&](auto number) {
    std::array<char, 32> digits;
    to.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr).push_back(',');
  };
  to += '[';
  if (output.values != nullptr) {
    for_each_element<std::int32_t>(bytes, [&](std::int32_t id) { to += json_text(value_of_id(output, id)) + ','; });
  } else if (output.dtype == DType::Float32) {
    // JSON has no infinity, and clients refuse the numbers that would overflow to it.
    for_each_element<float>(bytes, [&](float number) { add_number(std::clamp(number, -FLT_MAX, FLT_MAX)); });
  } else if (output.dtype == DType::Bool) {
    for (const char truth : bytes) to += truth != 0 ? "true," : "false,";
  } else if (output.dtype == DType::Int32) {
    for_each_element<std::int32_t>(bytes, add_number);
  } else {
    for_each_element<int64_t>(bytes, add_number);
  }
  if (to.back() == ',') to.pop_back();
  to += ']';
}

}  // namespace

Responses::Responses(const Model& model, const Learned& learned, int64_t version)
    : name_(model.name), version_(std::to_string(version)), outputs_(output_columns(model)) {
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const std::optional<NodeId> ranking = ranking_behind(model, model.outputs[i].node);
    if (!ranking) continue;
    outputs_[i].values = learned.values_of(model, model.graph[*ranking].get<attributes::Scan>().table);
    outputs_[i].first_id = 1;
  }
}

HttpResponse Responses::metadata(const std::vector<ServedColumn>& columns) const {
  const auto tensor = [](const std::string& name, std::string_view datatype, const Sizes& of_a_row) {
    return Json{{"name", name}, {"datatype", std::string(datatype)}, {"shape", with_rows(-1, of_a_row)}};
  };
  Json all = {{"name", name_}, {"versions", Names{version_}}, {"platform", "shardwright"}};
  for (const ServedColumn& column : columns)
    all["inputs"].push_back(tensor(column.name, column.datatype, column.shape));
  for (const OutputColumn& output : outputs_)
    all["outputs"].push_back(tensor(output.name, datatype_of(output), output.shape));
  return {.body = one_line(all)};
}

std::vector<ChosenOutput> Responses::choose(const InferRequest& request) const {
  std::vector<ChosenOutput> chosen;
  for (size_t i = 0; i < outputs_.size() && request.outputs.empty(); ++i)
    chosen.push_back({i, request.has_binary_outputs});
  for (const RequestedOutput& output : request.outputs) {
    const auto number =
        static_cast<size_t>(std::ranges::find(outputs_, output.name, &OutputColumn::name) - outputs_.begin());
    if (number == outputs_.size()) {
      refuse(400, "the request: the model has no output {}; {}", quote(output.name),
             suggest(output.name, collect(outputs_, &OutputColumn::name)));
    }
    if (std::ranges::count(chosen, number, &ChosenOutput::number) > 0)
      refuse(400, "the request: it asks for the output {} more than once; name it once", quote(output.name));
    chosen.push_back({number, output.is_binary.value_or(request.has_binary_outputs)});
  }
  return chosen;
}

HttpResponse Responses::scores(const std::optional<std::string>& id, const std::vector<ChosenOutput>& chosen,
                               int64_t rows, const OutputBytes& bytes) const {
  HttpResponse response;
  std::string& json = response.body;
  std::string binary;
  json = fmt::format(R"({{"model_name":{},"model_version":"{}",{}"outputs":[)", json_text(name_), version_,
                     id ? R"("id":)" + json_text(*id) + "," : "");
  for (const auto& [number, is_binary] : chosen) {
    const OutputColumn& output = outputs_[number];
    json += fmt::format(R"({{"name":{},"datatype":"{}","shape":[{}],)", json_text(output.name), datatype_of(output),
                        fmt::join(with_rows(rows * output.rows_per_sample, output.shape), ","));
    if (is_binary) {
      const size_t before = binary.size();
      append_binary(output, bytes[number], binary);
      json += fmt::format(R"("parameters":{{"binary_data_size":{}}})", binary.size() - before);
    } else {
      append_json(output, bytes[number], json += R"("data":)");
    }
    json += "},";
  }
  json.back() = ']';
  json += '}';
  if (std::ranges::any_of(chosen, &ChosenOutput::is_binary)) {
    response.content_type = "application/octet-stream";
    response.headers.emplace_back(kJsonLengthHeader, std::to_string(json.size()));
    json += binary;
  }
  return response;
}

}  // namespace shardwright::serving
