#include "viewer/page.h"

namespace shardwright {
namespace {

// The page up to its data, and after it. bundle.cmake makes them.
constexpr std::string_view kHead =
#include "head.inc"
    ;
constexpr std::string_view kTail =
#include "tail.inc"
    ;

/// JSON without its layout, and without a `<` that could end the element that it stands in.
void append_embedded(std::string_view json, std::string& page) {
  bool in_string = false;
  bool escaped = false;
  for (const char c : json) {
    if (c == '<') {
      page += "\\u003c";
    } else if (in_string || (c != ' ' && c != '\n')) {
      page += c;
    }
    if (c == '"' && !escaped) in_string = !in_string;
    escaped = c == '\\' && !escaped;
  }
}

}  // namespace

std::string make_page(const std::vector<std::string_view>& plans, std::string_view server) {
  std::string page(kHead);
  page += R"({"served":)";
  append_embedded(server, page);
  page += R"(,"plans":[)";
  for (size_t i = 0; i < plans.size(); ++i) {
    if (i > 0) page += ',';
    append_embedded(plans[i], page);
  }
  return page.append("]}").append(kTail);
}

std::string make_chart_page(std::string_view kind, std::string_view json) {
  std::string page(kHead);
  page.append("{\"").append(kind).append("\":");
  append_embedded(json, page);
  return page.append("}").append(kTail);
}

}  // namespace shardwright
