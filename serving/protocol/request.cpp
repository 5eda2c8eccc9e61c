#include "serving/protocol/request.h"

#include <array>

#include "graph/type.h"
#include "support/json_fwd.h"
#include "support/text.h"

namespace shardwright::serving {
namespace {

void refuse_json(const JsonFault& fault) {
  refuse(fault.is_too_deep ? 413 : 400, "the request: byte {}: its JSON {}; {} it", fault.byte, fault.what,
         fault.is_too_deep ? "flatten" : "correct");
}

constexpr size_t kMostTensors = 16384;
constexpr size_t kLongestName = 1024;

/// BF16 is Triton's addition.
constexpr std::array<Datatype, 14> kDatatypes = {{
    {"BOOL", Datatype::Kind::Boolean, 1},
    {"UINT8", Datatype::Kind::Unsigned, 1},
    {"UINT16", Datatype::Kind::Unsigned, 2},
    {"UINT32", Datatype::Kind::Unsigned, 4},
    {"UINT64", Datatype::Kind::Unsigned, 8},
    {"INT8", Datatype::Kind::Signed, 1},
    {"INT16", Datatype::Kind::Signed, 2},
    {"INT32", Datatype::Kind::Signed, 4},
    {"INT64", Datatype::Kind::Signed, 8},
    {"FP16", Datatype::Kind::Float, 2},
    {"FP32", Datatype::Kind::Float, 4},
    {"FP64", Datatype::Kind::Float, 8},
    {"BF16", Datatype::Kind::Bfloat, 2},
    {"BYTES", Datatype::Kind::Bytes, 4},
}};

class RequestParser {
 public:
  RequestParser(std::string_view json, std::string_view binary, int64_t most_bytes)
      : json_(json, {kDeepestJson, refuse_json}), binary_(binary), most_bytes_(most_bytes) {}

  InferRequest parse() && {
    members([&](std::string_view key) {
      if (key == "id") {
        request_.id = json_.text(room_);
      } else if (key == "inputs") {
        json_.items([&] { add(request_.inputs, read_input()); });
      } else if (key == "outputs") {
        json_.items([&] { add(request_.outputs, read_output()); });
      } else if (key == "parameters") {
        members([&](std::string_view name) {
          if (name != "binary_data_output") return json_.skip();
          request_.has_binary_outputs = read_boolean();
        });
      } else {
        json_.skip();
      }
    });
    json_.expect_end();
    if (request_.inputs.empty()) refuse(400, R"(the request has no "inputs"; give one for each column)");
    if (!binary_.empty()) {
      refuse(400,
             R"(the request has {} that no input takes; make the "binary_data_size"s add up to all after the JSON)",
             counted(std::ssize(binary_), "byte"));
    }
    return std::move(request_);
  }

 private:
  /// Many clients write null for what they leave out.
  template <typename Visit>
  void members(Visit visit) {
    json_.members([&](std::string_view key) {
      if (!json_.take_word("null")) visit(key);
    });
  }

  template <typename T>
  static void add(std::vector<T>& list, T item) {
    if (list.size() == kMostTensors)
      refuse(413, "the request passes the limit of {} inputs or outputs; send only the model's", kMostTensors);
    list.push_back(std::move(item));
  }

  bool read_boolean() {
    if (json_.take_word("true")) return true;
    if (!json_.take_word("false")) json_.refuse_as_not("true or false");
    return false;
  }

  /// One past int64 counts as its largest.
  int64_t read_size() {
    std::uint64_t size = 0;
    if (!json_.take_number(size)) json_.refuse_as_not("a whole number of at least 0");
    return static_cast<int64_t>(std::min<std::uint64_t>(size, kInt64Max));
  }

  std::string read_name() {
    room_.clear();
    const std::string_view name = json_.text(room_);
    if (name.size() > kLongestName)
      refuse(400, "the request: the name {} passes the limit of {} bytes; shorten it", quote(name), kLongestName);
    return std::string(name);
  }

  RequestTensor read_input() {
    RequestTensor tensor;
    std::string datatype;
    std::optional<int64_t> binary_size;
    members([&](std::string_view key) {
      if (key == "name") {
        tensor.name = read_name();
      } else if (key == "datatype") {
        datatype = read_name();
      } else if (key == "shape") {
        tensor.shape.clear();
        json_.items([&] {
          if (std::ssize(tensor.shape) == kMostAxes) json_.refuse_as_not(fmt::format("at most {} axes", kMostAxes));
          tensor.shape.push_back(read_size());
        });
      } else if (key == "data") {
        tensor.data = json_;
        json_.skip_list();
      } else if (key == "parameters") {
        members([&](std::string_view name) {
          if (name != "binary_data_size") return json_.skip();
          binary_size = read_size();
        });
      } else {
        json_.skip();
      }
    });
    if (tensor.name.empty())
      refuse(400, R"(the request: input {} has no "name"; give it its column's)", request_.inputs.size());
    find_type(tensor, datatype);
    check_shape(tensor);
    take_bytes(tensor, binary_size);
    return tensor;
  }

  static void find_type(RequestTensor& tensor, const std::string& name) {
    const auto found = std::ranges::find(kDatatypes, std::string_view(name), &Datatype::name);
    if (found == kDatatypes.end()) {
      refuse(400, R"({}: its "datatype" is {}; choose {})", tensor.place(), quote(name),
             list_words(collect(kDatatypes, [](const Datatype& type) { return std::string(type.name); })));
    }
    tensor.type = &*found;
  }

  void check_shape(const RequestTensor& tensor) const {
    const Sizes& shape = tensor.shape;
    if (shape.empty()) refuse(400, R"({}: it has no "shape"; give one that starts with its rows)", tensor.place());
    if (product(collect(shape, [](int64_t size) { return std::max<int64_t>(size, 1); })) > most_bytes_) {
      refuse(413, "{}: its shape {} has more elements than the limit of {} for a request can hold; send fewer rows",
             tensor.place(), format_shape(shape), counted(most_bytes_, "byte"));
    }
    // Any number of empty lists would cost the client nothing.
    if (shape.size() > 2 && shape[0] > 0 && product(shape) == 0)
      refuse(400, "{}: its shape {} has lists of empty lists; fill them with padding", tensor.place(),
             format_shape(shape));
  }

  void take_bytes(RequestTensor& tensor, std::optional<int64_t> size) {
    if (size.has_value() == tensor.data.has_value())
      refuse(400, R"({}: it needs either "data" or the parameter "binary_data_size"; give one)", tensor.place());
    if (!size) return;
    if (*size > std::ssize(binary_)) {
      refuse(400, R"({}: its "binary_data_size" is {}, with {} left after the JSON; check that, and the header {})",
             tensor.place(), *size, counted(std::ssize(binary_), "byte"), kJsonLengthHeader);
    }
    tensor.bytes = binary_.substr(0, *size);
    binary_.remove_prefix(*size);
  }

  RequestedOutput read_output() {
    RequestedOutput output;
    members([&](std::string_view key) {
      if (key == "name") {
        output.name = read_name();
      } else if (key == "parameters") {
        members([&](std::string_view name) {
          if (name == "classification" || name == "shared_memory_region")
            refuse(400, "the request: an output has the parameter {}, which this server lacks; leave it out",
                   quote(name));
          if (name != "binary_data") return json_.skip();
          output.is_binary = read_boolean();
        });
      } else {
        json_.skip();
      }
    });
    return output;
  }

  JsonCursor json_;
  std::string_view binary_;
  int64_t most_bytes_;
  Unescaped room_;
  InferRequest request_;
};

}  // namespace

std::string RequestTensor::place() const { return "the request: column " + quote(name); }

InferRequest parse_request(std::string_view body, std::optional<std::string_view> json_length, int64_t most_bytes) {
  size_t length = body.size();
  if (json_length) {
    const char *begin = std::to_address(json_length->begin()), *end = begin + json_length->size();
    const auto [after, error] = std::from_chars(begin, end, length);
    if (error != std::errc() || after != end || length > body.size()) {
      refuse(400, "the request's {} is {}, and its body has {}; give the length of the JSON", kJsonLengthHeader,
             quote(*json_length), counted(std::ssize(body), "byte"));
    }
  }
  return RequestParser(body.substr(0, length), body.substr(length), most_bytes).parse();
}

}  // namespace shardwright::serving
