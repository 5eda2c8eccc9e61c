// Advice as `explain` prints it.

#include "driver/advice/advice.h"
#include "support/json.h"

namespace shardwright {
namespace {

constexpr size_t kLineOfAdvice = 116;

/// Broken between words, with each line indented.
std::string paragraph(const std::string& text, size_t indent) {
  std::string lines;
  for (size_t start = 0; start < text.size();) {
    const size_t last = start + kLineOfAdvice - indent;
    size_t stop = last >= text.size() ? text.size() : text.rfind(' ', last);
    if (stop == std::string::npos || stop <= start) stop = std::min(text.find(' ', last), text.size());
    lines += std::string(indent, ' ') + text.substr(start, stop - start) + "\n";
    start = stop + 1;
  }
  return lines;
}

}  // namespace

std::string advice_text(const Json& advice) {
  std::string text = "\n" + paragraph(advice.at("limit"), 2) + "\n" + paragraph(advice.at("note"), 2);
  int number = 0;
  for (const Json& change : advice.at("changes")) {
    const auto host = change.at("host_memory_bytes").get<double>();
    text += fmt::format("\n  {}. {}: {}\n     A step takes {}, with {} on each device{}.\n", ++number,
                        change.at("title").get<std::string>(), change.at("gain").get<std::string>(),
                        format_seconds(change.at("step_seconds")), format_bytes(change.at("memory_bytes")),
                        host > 0 ? fmt::format(" and {} on each host", format_bytes(host)) : "");
    text += paragraph(change.at("caveat"), 5) + paragraph(change.at("how"), 5);
  }
  return text;
}

}  // namespace shardwright
