// Keeping several processes in step.
#pragma once

#include <functional>

#include "shardwright/runtime.h"
#include "support/text.h"

namespace shardwright {

/// Runs `work` in each process, and gives all its results. If it fails in one, all throw: that one whatever it threw,
/// even a callback's own exception, and the others an `Error` that names it.
Names in_all_processes(Runtime& runtime, const std::function<std::string()>& work);

template <typename Work>
  requires std::is_void_v<std::invoke_result_t<Work>>
void in_all_processes(Runtime& runtime, Work work) {
  in_all_processes(runtime, [&] { return work(), std::string(); });
}

/// The numbers of each process.
std::vector<Sizes> share_numbers(Runtime& runtime, const Sizes& own);

/// The greatest of each number in any process.
Sizes greatest_of_all(Runtime& runtime, Sizes own);

/// Refuses processes whose `settings` differ, which would wait for each other for ever, or train on a mixture.
void check_same(Runtime& runtime, const std::string& settings);

}  // namespace shardwright
