#include "cli/run.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <new>

#include "cli/commands.h"
#include "cli/signals.h"

namespace shardwright::cli {
namespace {

enum ExitStatus { Done = 0, Failed = 1, BadUsage = 2, Signalled = 128 };

void print_json(bool ok, const Json& members) {
  Json object = {{"ok", ok}};
  object.update(members);
  std::puts(object.dump(-1, ' ', false, Json::error_handler_t::replace).c_str());
}

Json error_json(std::string_view kind, const std::string& message, const std::string& place) {
  return {{"kind", kind}, {"message", message}, {"place", place}};
}

/// While it lives, what is printed goes to standard error.
class DivertedOutput {
 public:
  DivertedOutput() { dup2(STDERR_FILENO, STDOUT_FILENO); }
  DivertedOutput(const DivertedOutput&) = delete;
  DivertedOutput& operator=(const DivertedOutput&) = delete;
  ~DivertedOutput() {
    std::fflush(stdout);
    dup2(kept_, STDOUT_FILENO);
    close(kept_);
  }

 private:
  int kept_ = dup(STDOUT_FILENO);
};

Outcome run_connected(Arguments arguments, const JaxOpener& open_jax, const TorchImporter& import_torch) {
  if (imports_from_torch(arguments)) {
    // PyTorch, and whatever the file makes it run, may print.
    const DivertedOutput diverted;
    return run_torch_import(arguments, import_torch);
  }
  if (arguments.train.backend != "jax" && !arguments.hosts.coordinator) return run_command(std::move(arguments));
  if (!arguments.train.backend.empty() && arguments.train.backend != "jax")
    throw Error(ErrorKind::BadInput, "--backend",
                "several hosts run on JAX; leave it out, and choose by JAX_PLATFORMS");
  if (!open_jax) {
    throw Error(
        ErrorKind::MissingBackend, "",
        "JAX and several hosts need the command of the Python package; install it with: pip install \".[jax]\"");
  }
  // JAX's transport reports on standard output.
  const DivertedOutput diverted;
  arguments.train.runtime = open_jax(arguments.hosts);
  return run_command(std::move(arguments));
}

int report(const Error& error, bool as_json) {
  remark(fmt::format("error: {}", error.what()));
  Json members = {{"error", error_json(to_string(error.kind()), error.message(), error.place())}};
  if (error.kind() == ErrorKind::NoFit) members["fits"] = false;
  if (as_json) print_json(false, members);
  return error.kind() == ErrorKind::BadInput || error.kind() == ErrorKind::NotFound ||
                 error.kind() == ErrorKind::MissingBackend
             ? BadUsage
             : Failed;
}

int report(Outcome outcome, bool as_json) {
  const bool ok = outcome.failure.empty();
  if (!ok) outcome.members["error"] = error_json("check_failed", outcome.failure, "");
  if (as_json) {
    print_json(ok, outcome.members);
  } else {
    std::fwrite(outcome.text.data(), 1, outcome.text.size(), stdout);
  }
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw Error(ErrorKind::WriteFailed, "standard output", "cannot write it");
  if (!ok) remark("error: " + outcome.failure);
  if (noted_signal() != 0 && !outcome.ends_by_signal) return Signalled + noted_signal();
  return ok ? Done : Failed;
}

}  // namespace

int run(int argc, const char* const* argv, const JaxOpener& open_jax, const TorchImporter& import_torch) {
  // Past a limit on file sizes, a write should fail and be cleaned up, not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  // A file that is opened later must not take the place of a closed stream, and get what is printed.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
  // Found by hand, so that wrong usage is reported as JSON too.
  const bool as_json = std::any_of(argv, argv + argc, [](std::string_view word) { return word == "--json"; });
  try {
    std::optional<Arguments> arguments = parse_arguments(argc, argv);
    return arguments ? report(run_connected(std::move(*arguments), open_jax, import_torch), as_json) : Done;
  } catch (const Error& error) {
    return report(error, as_json);
  } catch (const std::bad_alloc&) {
    return report(Error(ErrorKind::NoFit, "", "this machine ran out of memory; use a smaller model or batch"), as_json);
  } catch (const std::exception& error) {
    return report(Error(ErrorKind::Internal, "", error.what()), as_json);
  }
}

}  // namespace shardwright::cli
