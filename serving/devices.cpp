#include "serving/devices.h"

namespace shardwright::serving {

Runtime::Handle KeptDevices::compile(const std::string& stablehlo, const std::string& signature) {
  if (const auto found = recent_.find(stablehlo); found != recent_.end()) return found->second;
  const auto found = earlier_.find(stablehlo);
  Handle executable = found != earlier_.end() ? found->second : client_.compile(stablehlo, signature);
  recent_.emplace(stablehlo, executable);
  return executable;
}

// Both sets are the same accelerators. If those got two programs in different orders, their collectives would hang.
std::unique_lock<std::mutex> KeptDevices::turn_to_launch() const {
  return is_on_host_ ? std::unique_lock<std::mutex>() : std::unique_lock(*launching_);
}

std::vector<Runtime::Handles> KeptDevices::launch(const Handle& program, const std::vector<Handles>& arguments) {
  const std::unique_lock turn = turn_to_launch();
  return client_.launch(program, arguments);
}

std::vector<Runtime::Handles> KeptDevices::execute(const Handle& program, const std::vector<Handles>& arguments) {
  const std::unique_lock turn = turn_to_launch();
  return client_.execute(program, arguments);
}

}  // namespace shardwright::serving
