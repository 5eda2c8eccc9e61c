#include "runtime/processes.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>

#include "support/fail.h"

namespace shardwright {

Names in_all_processes(Runtime& runtime, const std::function<std::string()>& work) {
  // A message's first line is its error's kind, which is empty for a result.
  std::string own = "\n";
  try {
    own += work();
  } catch (const Error& error) {
    runtime.share(fmt::format("{}\n{}", to_string(error.kind()), error.what()));
    throw;
  } catch (...) {
    runtime.share(fmt::format("{}\nan exception in its caller's code stopped it; see what that process says",
                              to_string(ErrorKind::BadInput)));
    throw;
  }
  Names all = runtime.share(own);
  for (size_t process = 0; process < all.size(); ++process) {
    const std::string kind = all[process].substr(0, all[process].find('\n'));
    all[process].erase(0, kind.size() + 1);
    if (!kind.empty()) throw Error(error_kind_named(kind), fmt::format("process {}", process), all[process]);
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

Sizes greatest_of_all(Runtime& runtime, Sizes own) {
  for (const Sizes& other : share_numbers(runtime, own))
    std::ranges::transform(own, other, own.begin(), std::ranges::max);
  return own;
}

void check_same(Runtime& runtime, const std::string& settings) {
  const Names all = runtime.share(settings);
  const auto other = std::ranges::find_if(all, [&](const std::string& each) { return each != settings; });
  if (other == all.end()) return;
  bad_input("", "this process has {}, and process {} has {}; give all the same model, files and options", settings,
            other - all.begin(), *other);
}

}  // namespace shardwright
