// The page of what `fit` found.

#include "driver/pages/fit_page.h"

#include "driver/options.h"
#include "shardwright/viewer.h"
#include "support/json.h"
#include "viewer/page.h"

namespace shardwright {
namespace {

void check_drawn_slices(const Field& slices, bool fit) {
  for (const Field& slice : slices.items()) {
    slice.required("cluster").text();
    slice.required("chips").integer(1, kInt32Max);
    slice.required(fit ? "remarks" : "reason").text();
    if (!fit) continue;
    for (const char* key : {"step_seconds", "memory_bytes", "capacity_bytes"}) slice.required(key).number(0);
  }
}

}  // namespace

bool is_fit_report(const Path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  // Most files that are asked about are plans, which can be large.
  const std::string head = read_text(path, 0);
  if (head.find("\"smallest\"") == std::string::npos) return false;
  const Document file(path, kLargestStoredBytes);
  return file.json->contains("chips") && !file.json->contains("nodes") && !file.json->contains("mesh");
}

std::string fit_page(const std::string& report, const std::string& source) {
  const Document file(report, source);
  if (!file.root.optional("format"))
    bad_input(source, "it lacks what the chart shows; make the page with: shardwright fit MODEL -o FILE.html");
  file.root.check_format(kFitFormat);
  file.root.required("batch").integer(1, kInt64Max);
  for (const char* key : {"model", "mode"}) file.root.required(key).text();
  for (const Field& warning : file.root.required("warnings").items()) warning.text();
  for (const auto& [name, chip] : file.root.required("chips").members()) {
    for (const char* key : {"slices", "slices_with_host"}) check_drawn_slices(chip.required(key), true);
    check_drawn_slices(chip.required("unfit"), false);
  }
  // The command adds these to the library's report.
  for (const char* key : {"ok", "page"}) file.json->erase(key);
  return make_chart_page("fit", one_line(*file.json));
}

}  // namespace shardwright
