// Keeping several processes in step.
#pragma once

#include <functional>

#include "shardwright/runtime.h"
#include "support/files.h"
#include "support/text.h"

namespace shardwright {

/// Runs `work` in each process, and gives all its results. If it fails in one, that error is thrown in all.
Names in_all_processes(Runtime& runtime, const std::function<std::string()>& work);

/// The numbers of each process.
std::vector<Sizes> share_numbers(Runtime& runtime, const Sizes& own);

/// Refuses processes whose `settings` differ, which would wait for each other for ever, or train on a mixture.
void check_same(Runtime& runtime, const std::string& settings);
void check_same_rates(Runtime& runtime, const std::vector<float>& rates);

/// Refuses to write one whole file from several processes.
void check_one_process(const Runtime& runtime, const Path& file);

}  // namespace shardwright
