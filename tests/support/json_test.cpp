#include "support/json.h"

#include "support/json_field.h"
#include "tests/helpers.h"

namespace shardwright {
namespace {

TEST(Json, BrokenTextNamesItsLineAndColumn) {
  EXPECT_THAT(refusal([] { parse_json("{\n  \"a\": 1,\n  \"b\": ]\n}", "m.json"); }),
              HasSubstr("m.json: line 3, column 8"));
}

TEST(Json, RepeatedKeysAreRefused) {
  EXPECT_THAT(refusal([] { parse_json(R"({"nodes": [{}, {"op": 1, "op": 2}]})", "m"); }),
              AllOf(HasSubstr("[1]"), HasSubstr("\"op\" is given twice")));
}

TEST(Json, NestingStopsAtTheLimit) {
  const auto nested = [](size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_TRUE(parse_json(nested(kDeepestJson), "m")->is_array());
  EXPECT_THAT(refusal([&] { parse_json(nested(kDeepestJson + 1), "m"); }), HasSubstr("limit of 32"));
  EXPECT_THAT(refusal([&] { parse_json(nested(5'000'000), "m"); }), HasSubstr("limit of 32"));
}

TEST(Json, ByteOrderMarksAndWindowsLineEndsChangeNothing) {
  EXPECT_EQ(*parse_json("\xEF\xBB\xBF{\r\n\"a\": 1\r\n}\r\n", "m"), *parse_json(R"({"a": 1})", "m"));
}

TEST(Json, PrettyTextReadsBackEqual) {
  const Json value = {{"long", std::vector<std::string>(40, "a \"word\"")},
                      {"numbers", std::vector<int>(99, 7)},
                      {"empty", Json::object()}};
  EXPECT_EQ(*parse_json(pretty(value), "m"), value);
}

TEST(Field, WholeNumbersMayBeSpelledAsFloats) {
  const auto read = [](const char* text) { return Field(*parse_json(text, "m"), "m").integer(0, kInt64Max); };
  EXPECT_EQ(read("4e7"), 40'000'000);
  EXPECT_EQ(read("64.0"), 64);
  for (const char* text : {"1.5", "-1", "9223372036854775808", "1e30", "\"3\""})
    EXPECT_THAT(refusal([&] { read(text); }), HasSubstr("whole number"));
}

TEST(Field, DefaultsAreWrittenIntoTheDocument) {
  Json value = {{"given", 2}};
  const Field field(value, "m");
  EXPECT_EQ(field.or_default("given", 5).integer(0, 9), 2);
  EXPECT_EQ(field.or_default("absent", 5).integer(0, 9), 5);
  EXPECT_EQ(value, (Json{{"given", 2}, {"absent", 5}}));
}

}  // namespace
}  // namespace shardwright
