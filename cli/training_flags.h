// The flags that only `train` has.
#pragma once

#include "cli/arguments.h"
#include "cli/flags.h"

namespace shardwright::cli {

void add_training(CLI::App& train, TrainOptions& options);
void add_hosts(CLI::App& train, Hosts& hosts);

}  // namespace shardwright::cli
