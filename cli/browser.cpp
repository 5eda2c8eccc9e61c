#include "cli/browser.h"

#include <fcntl.h>
#include <spawn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "shardwright/error.h"

namespace shardwright::cli {

bool open_in_browser(const std::string& address) {
  const auto setting = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value == nullptr ? "" : value);
  };
  std::string program = setting("BROWSER");
  if (program.empty() && setting("DISPLAY").empty() && setting("WAYLAND_DISPLAY").empty()) return false;
  if (program.empty()) program = "xdg-open";

  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_addopen(&quiet, stream, "/dev/null", O_RDWR, 0);
  std::string argument = address;
  const std::array<char*, 3> words = {program.data(), argument.data(), nullptr};
  const int failure = posix_spawnp(nullptr, program.c_str(), &quiet, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&quiet);
  return failure == 0;
}

std::filesystem::path temporary_page() {
  std::string folder = (std::filesystem::temp_directory_path() / "shardwright-XXXXXX").string();
  if (mkdtemp(folder.data()) == nullptr)
    throw Error(ErrorKind::WriteFailed, folder, "cannot make this folder; name a file for the page with -o");
  return std::filesystem::path(folder) / "plan.html";
}

}  // namespace shardwright::cli
