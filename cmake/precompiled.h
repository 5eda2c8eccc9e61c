// The libraries' headers that nearly every source needs. The compiler reads them once for the whole build.
//
// A source still includes what it uses, so that it also compiles without this file.
#pragma once

// The stable_sort of libstdc++ 12 calls a function that it has deprecated itself, and Clang would warn at each use.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#include <memory>
#pragma GCC diagnostic pop

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <charconv>
#include <chrono>
#include <cmath>
#include <deque>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <mutex>
#include <nlohmann/json.hpp>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <regex>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <unordered_set>
#include <variant>
#include <vector>

// The parser of regular expressions takes seconds to compile, so only precompiled.cpp has it.
#ifdef __GLIBCXX__
extern template class std::__detail::_Compiler<std::regex_traits<char>>;
#endif

// Nothing calls these functions. Clang stores the templates that they instantiate along with the headers.
namespace shardwright::precompiled {

template <typename T>
void use_containers(const T& item) {
  std::vector<T> listed{item}, sized(1), filled(1, item), copied(listed), moved(std::move(sized));
  copied = listed;
  copied = std::move(filled);
  moved.reserve(1);
  moved.resize(1);
  moved.push_back(item);
  moved.push_back(T(item));
  moved.insert(moved.end(), listed.begin(), listed.end());
  std::optional<T> maybe;
  maybe = item;
  std::map<std::string, T> named;
  named[""] = item;
  std::set<T> distinct;
  distinct.insert(item);
  (void)(std::ranges::find(listed, item) == listed.end() && listed == copied && listed < copied);
  (void)fmt::format("{} {}", item, fmt::join(listed, ""));
}

inline void use_libraries(const std::string& text, std::int64_t integer) {
  use_containers(text);
  use_containers(integer);
  use_containers(size_t{});
  use_containers(0.0);
  (void)fmt::format("{} {} {}", 0, "", std::string_view());

  using Json = nlohmann::ordered_json;
  Json json = {{"", text}, {"", integer}, {"", 0.0}, {"", true}, {"", Json::parse(text)}, {"", Json::array()}};
  json[""] = std::vector<std::int64_t>();
  json[text] = std::vector<std::string>();
  json.push_back(json.dump());
  json.push_back(json.at("").get<std::string>());
  json.push_back(json.at(text).get<std::int64_t>());
  for (const auto& member : json.items()) (void)member.value().get<double>();
}

}  // namespace shardwright::precompiled
