#include "tests/serving/fuzzing.h"

#include "graph/loading/load.h"
#include "serving/http/request_reader.h"
#include "serving/protocol/response.h"
#include "support/json.h"

namespace shardwright::serving {
namespace {

using namespace std::string_literals;

constexpr int64_t kFuzzedBytes = 4096, kFuzzedRows = 16;

constexpr const char* kFuzzedModel = R"({"format": 1, "batch": 4, "data": {"missing": ["?", "-9"]},
  "inputs": {
    "dense": {"dtype": "float32", "shape": ["batch", 2]},
    "first": {"dtype": "float32", "shape": ["batch", 1], "source": {"column": "dense[1]", "default": 0}},
    "tags": {"dtype": "int32", "shape": ["batch", 3], "source": {"split": "|", "hash": 10, "truncate": "keep_last"}},
    "ids": {"dtype": "int32", "shape": ["batch", 3], "source": {"offsets": "starts"}},
    "grid": {"dtype": "int64", "shape": ["batch", 2, 2]}},
  "tables": {"t": {"rows": 10, "dim": 1}},
  "nodes": [{"name": "a", "op": "embedding_bag", "table": "t", "inputs": ["tags"], "combiner": "sum"},
            {"name": "b", "op": "embedding_bag", "table": "t", "inputs": ["ids"], "combiner": "sum"}],
  "outputs": ["dense", "first", "a", "b", "grid"]})";

struct FuzzedServer {
  Model model = load_model(kFuzzedModel, "model");
  Learned learned;
  RequestColumns columns{model, learned, Batch(model, first_integers(std::ssize(model.inputs))), false, kFuzzedRows};
  Responses responses{model, learned, 1};

  void infer(std::string_view body, std::optional<std::string_view> json_length) const {
    // With no room to spare, so that a sanitizer sees a read past its end.
    const std::vector<char> own(body.begin(), body.end());
    const InferRequest request = parse_request({own.data(), own.size()}, json_length, kFuzzedBytes);
    std::vector<ChosenOutput> chosen = responses.choose(request);
    Chunk chunk = columns.decode(request);
    const int64_t rows = columns.encode(chunk).samples;
    ensure(rows <= kFuzzedRows, "more rows were taken than the limit");
    for (ChosenOutput& output : chosen) output.is_binary = false;
    const HttpResponse response = responses.scores(request.id, chosen, 0, OutputBytes(model.outputs.size()));
    ensure(Json::accept(response.body), "a response is not JSON");
  }
};

/// In pieces whose size follows from the bytes.
HttpRequest read_in_pieces(std::string_view bytes) {
  RequestReader reader(kFuzzedBytes);
  const size_t step = 1 + stable_hash(bytes) % 200;
  for (size_t used = 0, given = 0; !reader.is_done();) {
    if (given == bytes.size()) refuse(408, "it is cut short");
    given = std::min(given + step, bytes.size());
    const std::vector<char> piece(bytes.begin() + used, bytes.begin() + given);
    used += reader.put({piece.data(), piece.size()});
  }
  return reader.request();
}

int refusal_status(int status, const char* message) {
  ensure(Json::accept(error_response(status, message).body), "an error is not JSON");
  return status;
}

}  // namespace

const std::vector<std::string>& sample_requests() {
  static const std::vector<std::string> kAll = [] {
    const std::string flat = R"({"id": "r\u00e9", "parameters": {"x": [1, {"y": null}]}, "inputs": [
      {"name": "dense", "shape": [2, 2], "datatype": "FP32", "data": [0.5, -1e3, 2, 7]},
      {"name": "tags", "shape": [2], "datatype": "BYTES", "data": ["a|b\n|?", null]},
      {"name": "ids", "shape": [3], "datatype": "UINT8", "data": [1, 2, 9]},
      {"name": "starts", "shape": [2], "datatype": "INT64", "data": [0, 1]},
      {"data": [[[1, 2], [3, 4]], [[5, 6], [7, 8]]], "name": "grid", "shape": [2, 2, 2], "datatype": "INT16"}],
      "outputs": [{"name": "a", "parameters": {"binary_data": true}}, {"name": "grid"}]})";
    const std::string header =
        R"({"parameters": {"binary_data_output": true}, "inputs": [)"
        R"({"name": "dense", "shape": [1, 2], "datatype": "FP16", "parameters": {"binary_data_size": 4}},)"
        R"({"name": "tags", "shape": [1, 2], "datatype": "BYTES", "parameters": {"binary_data_size": 10}},)"
        R"({"name": "ids", "shape": [1, 2], "datatype": "INT32", "data": [[3, null]]},)"
        R"({"name": "grid", "shape": [1, 4], "datatype": "BOOL", "parameters": {"binary_data_size": 4}}]})";
    const std::string binary = "\0\x3c\0\x40\2\0\0\0xy\0\0\0\0\1\0\1\0"s;
    const std::string post = "POST /v2/models/a%20b/infer?x HTTP/1.1\r\nHost: localhost\r\n";
    std::string on_one_line = flat;
    std::ranges::replace(on_one_line, '\n', ' ');
    return std::vector{on_one_line, header + "\n" + binary,
                       fmt::format("{}Content-Length: {}\r\n{}: {}\r\n\r\n{}{}", post, header.size() + binary.size(),
                                   kJsonLengthHeader, header.size(), header, binary),
                       fmt::format("{}Transfer-Encoding: chunked\r\n\r\n5;a=b\r\n{}\r\n{:x}\r\n{}\r\n0\r\nX: y\r\n\r\n",
                                   post, flat.substr(0, 5), flat.size() - 5, flat.substr(5))};
  }();
  return kAll;
}

int status_of(std::string_view bytes) {
  static const FuzzedServer kServer;
  try {
    if (!bytes.starts_with('{')) {
      const HttpRequest request = read_in_pieces(bytes);
      decoded_path(request.target);
      kServer.infer(request.body, request.header(lower_case(kJsonLengthHeader)));
    } else if (const size_t end = bytes.find('\n'); end != std::string_view::npos) {
      kServer.infer(std::string(bytes).erase(end, 1), std::to_string(end));
    } else {
      kServer.infer(bytes, std::nullopt);
    }
    return 200;
  } catch (const Refusal& refusal) {
    return refusal_status(refusal.status, refusal.what());
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput) throw;
    return refusal_status(400, error.what());
  }
}

}  // namespace shardwright::serving
