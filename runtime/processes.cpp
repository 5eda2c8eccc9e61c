#include "runtime/processes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "support/fail.h"

namespace shardwright {

Names in_all_processes(Runtime& runtime, const std::function<std::string()>& work) {
  // A message starts with 0 for a result, or else with one more than its error's kind.
  std::string own(1, 0);
  try {
    own += work();
  } catch (const Error& error) {
    runtime.share(static_cast<char>(1 + static_cast<int>(error.kind())) + std::string(error.what()));
    throw;
  }
  Names all = runtime.share(own);
  for (size_t process = 0; process < all.size(); ++process) {
    const char mark = all[process].at(0);
    all[process].erase(0, 1);
    if (mark != 0) throw Error(static_cast<ErrorKind>(mark - 1), fmt::format("process {}", process), all[process]);
  }
  return all;
}

std::vector<Sizes> share_numbers(Runtime& runtime, const Sizes& own) {
  std::vector<Sizes> all;
  for (const std::string& message :
       runtime.share({reinterpret_cast<const char*>(own.data()), own.size() * sizeof(int64_t)}))
    std::memcpy(all.emplace_back(message.size() / sizeof(int64_t)).data(), message.data(), message.size());
  return all;
}

void check_same(Runtime& runtime, const std::string& settings) {
  const Names all = runtime.share(settings);
  const auto other = std::ranges::find_if(all, [&](const std::string& each) { return each != settings; });
  if (other == all.end()) return;
  bad_input("", "this process has {}, and process {} has {}; give all the same model, files and options", settings,
            other - all.begin(), *other);
}

void check_same_rates(Runtime& runtime, const std::vector<float>& rates) {
  if (runtime.processes() > 1 && !rates.empty())
    check_same(runtime, fmt::format("the learning rates {}", fmt::join(rates, ", ")));
}

void check_one_process(const Runtime& runtime, const Path& file) {
  if (runtime.processes() == 1) return;
  bad_input(file.string(),
            "no process has all the weights; save to a folder, and make one file of that with: "
            "shardwright checkpoint merge FOLDER -o FILE");
}

}  // namespace shardwright
