#include "cli/run.h"

#include <fmt/core.h>

#include <algorithm>
#include <csignal>
#include <new>

#include "cli/commands.h"
#include "cli/signals.h"

namespace shardwright::cli {
namespace {

using Json = nlohmann::ordered_json;

enum ExitStatus { Done = 0, Failed = 1, BadUsage = 2, Signalled = 128 };

void print_json(bool ok, const Json& members) {
  Json object = {{"ok", ok}};
  object.update(members);
  fmt::print("{}\n", object.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Json error_json(std::string_view kind, const std::string& message, const std::string& place) {
  return {{"kind", kind}, {"message", message}, {"place", place}};
}

void connect(Arguments& arguments, const JaxOpener& open_jax) {
  if (arguments.train.backend != "jax" && !arguments.hosts.coordinator) return;
  if (!arguments.train.backend.empty() && arguments.train.backend != "jax")
    throw Error(ErrorKind::BadInput, "--backend",
                "several hosts run on JAX; leave it out, and choose by JAX_PLATFORMS");
  if (!open_jax) {
    throw Error(
        ErrorKind::MissingBackend, "",
        "JAX and several hosts need the command of the Python package; install it with: pip install \".[jax]\"");
  }
  arguments.train.runtime = open_jax(arguments.hosts);
}

int report(const Error& error, bool as_json) {
  fmt::print(stderr, "error: {}\n", error.what());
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
    fmt::print("{}", outcome.text);
  }
  if (std::fflush(stdout) != 0) throw Error(ErrorKind::WriteFailed, "standard output", "cannot write it");
  if (!ok) fmt::print(stderr, "error: {}\n", outcome.failure);
  if (noted_signal() != 0) return Signalled + noted_signal();
  return ok ? Done : Failed;
}

}  // namespace

int run(int argc, const char* const* argv, const JaxOpener& open_jax) {
  // Past a limit on file sizes, a write should fail and be cleaned up, not end the process.
  std::signal(SIGXFSZ, SIG_IGN);
  // Found by hand, so that wrong usage is reported as JSON too.
  const bool as_json = std::any_of(argv, argv + argc, [](std::string_view word) { return word == "--json"; });
  try {
    std::optional<Arguments> arguments = parse_arguments(argc, argv);
    if (arguments) connect(*arguments, open_jax);
    return arguments ? report(run_command(std::move(*arguments)), as_json) : Done;
  } catch (const Error& error) {
    return report(error, as_json);
  } catch (const std::bad_alloc&) {
    return report(Error(ErrorKind::NoFit, "", "this machine ran out of memory; use a smaller model or batch"), as_json);
  } catch (const std::exception& error) {
    return report(Error(ErrorKind::Internal, "", error.what()), as_json);
  }
}

}  // namespace shardwright::cli
