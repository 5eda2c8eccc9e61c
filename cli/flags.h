// The kinds of flag that commands have.
#pragma once

#include <CLI/CLI.hpp>
#include <charconv>
#include <filesystem>

#include "shardwright/error.h"

namespace shardwright::cli {

/// Decimal only. The parser's own reading takes 010 as 8, and a number that is too large as the largest.
template <typename Number = std::int64_t, typename Target>
CLI::Option* add_number(CLI::App& app, const std::string& name, Target& target, const std::string& help) {
  const auto read = [name, &target](const std::string& text) {
    Number value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size())
      throw Error(ErrorKind::BadInput, name, "it is \"" + text + "\"; give a whole number");
    target = value;
  };
  return app.add_option_function<std::string>(name, read, help)->type_name("N");
}

/// An option that is true for the second of two words.
inline CLI::Option* add_switch(CLI::App& app, const std::string& name, bool& target,
                               const std::vector<std::string>& words, const std::string& help) {
  const auto read = [&target, words](const std::string& word) { target = word == words[1]; };
  return app.add_option_function<std::string>(name, read, help)
      ->transform(CLI::IsMember(words, CLI::ignore_case))
      ->type_name("");
}

CLI::Option* add_path(CLI::App& app, const std::string& name, auto& target, const std::string& help) {
  return app.add_option_function<std::string>(
                name, [&target](const std::string& path) { target = path; }, help)
      ->type_name("FILE");
}

void add_operand(CLI::App& app, const std::string& name, auto& target, const std::string& help) {
  add_path(app, name, target, help)->type_name("")->required();
}

/// Its values are separated by commas.
CLI::Option* add_list(CLI::App& app, const std::string& name, auto& target, const std::string& help) {
  return app.add_option(name, target, help)->delimiter(',')->type_name("A,B");
}

inline CLI::Option* add_files(CLI::App& app, const std::string& name, std::vector<std::filesystem::path>& target,
                              const std::string& help) {
  const auto read = [&target](const std::vector<std::string>& paths) { target.assign(paths.begin(), paths.end()); };
  return app.add_option_function<std::vector<std::string>>(name, read, help)->type_name("FILE");
}

}  // namespace shardwright::cli
