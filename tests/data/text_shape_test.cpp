#include <gtest/gtest.h>

#include <fstream>

#include "data/formats/text_header.h"
#include "support/fail.h"

namespace shardwright {
namespace {

struct ShapeCase {
  std::string text;
  std::string separator;
  Names columns;  ///< Those of a file without a header start with c1.
};

void expect_shapes(const std::vector<ShapeCase>& cases, const TextFormat& format = {}) {
  const StagedFolder folder(Path(testing::TempDir()) / "text_shape");
  const Path path = folder.path() / "data";
  for (const auto& [text, separator, columns] : cases) {
    SCOPED_TRACE(text);
    std::ofstream(path, std::ios::binary) << text;
    const DataFile file{FileFormat::Text, path, std::ssize(text)};
    const TextShape shape = text_shape(file, format);
    EXPECT_EQ(shape.separator, separator);
    EXPECT_EQ(shape.columns, columns);
    EXPECT_EQ(shape.has_header, columns[0] != "c1");
    EXPECT_EQ(columns_in(file, format), columns);

    // A model that says what was found reads the file.
    Wanted wanted{.columns = columns, .text = format, .chunk_rows = 100};
    wanted.text.separator = shape.separator;
    if (!shape.has_header) wanted.text.columns = columns;
    EXPECT_EQ(open_file(file, wanted)().value().parse().rows(), 2);
  }
}

TEST(TextShape, FindsAHeader) {
  const Names names = {"user", "x"};
  expect_shapes({
      {"user,x\n1,2\n3,4", ",", names},
      {"user,x\nann,red\nbob,blue\n", ",", names},
      {"\ufeffuser\tx\r\n1,2\ta b\r\n3,4\tc d\r\n", "\t", names},
      {"Sales by user\nExported on 1 May, 2024\n\nuser,x\n1,2\n\n3,4\n", ",", names},
      {"# made by a, b\nuser,x\nann,red\nbob,blue\n", ",", names},
      {"Sales,,\nuser,x,\n1,2,\n3,4,\n", ",", names},
      {"sep=;\nuser;x\n1,5;2,5\n3,5;4\n", ";", names},
      {",user,x\n0,1,2\n1,3,4\n", ",", names},
      {"user,x\n1,a|b|c\n2,d|e|f\n", ",", names},
      {"user,x\n1,\"a;b\nc\"\nuser,x\n2,d\n", ",", names},
      {"user::x\n1::a, b\n2::c\n", "::", names},
      {"  user   x\n     1   2\n    30  40\n", "whitespace", names},
      {"# user x\n1 2\n3 4\n", "whitespace", names},
      {" user x\n0 1 2\n1  4\n", " ", names},
      {"label,I1,C1\n0,5,68fd1e64\n1,,05db9164\n", ",", {"label", "I1", "C1"}},
      {"land,2019,2020,y\nse,5,6,1\nno,7,8,0\n", ",", {"land", "2019", "2020", "y"}},
      {",0,1\n0,0.5,1\n1,0.25,0\n", ",", {"0", "1"}},
      {"user\n1\n2\n", "\t", {"user"}},
  });
}

TEST(TextShape, NumbersTheCellsOfAFileWithoutOne) {
  const Names three = {"c1", "c2", "c3"};
  expect_shapes({
      {"|1x3 Cross validator\n25, Private, <=50K.\n38, ?, >50K.\n", ",", three},
      {"?, Private, 5\n38, Private, 6\n", ",", three},
      {"0\t\tabcdefab\n1\t3\t05db9164\n", "\t", three},
      {"1::Toy Story::Animation|Children's|Comedy\n2::Jumanji, The::Adventure|Children's|Fantasy\n", "::", three},
      {"1,5;2,5;3\n4,5;5,5;6\n", ";", three},
      {"1,a;b,3\n2,c;d,4\n", ",", three},
      {"Ann Lee,5,a\nBo Kim,7,b\n", ",", three},
      {"0,1,2\n5,7,1\n", ",", three},
      {"u1,i20,yes\nu22,i7,no\n", ",", three},
      {"1,2,\n3,5,\n", ",", three},
      {" 1  2 3\n10 20 4\n", "whitespace", three},
  });
}

TEST(TextShape, RefusesSpacesThatReadInTwoWays) {
  EXPECT_THROW(expect_shapes({{" user x\n0 1 \n1  4\n", " ", {"user", "x"}}}), Error);
}

TEST(TextShape, FollowsWhatIsGiven) {
  expect_shapes({{"a^b^c\n%d^e\n1,2^x\n%f^g\n3,4^y\n", "^", {"c1", "c2"}}},
                {.separator = "^", .skip_rows = 1, .comment = "%"});
  expect_shapes({{"b;a\n1;2\n3;4\n", ";", {"a", "b"}}}, {.columns = {"a", "b"}});
}

}  // namespace
}  // namespace shardwright
