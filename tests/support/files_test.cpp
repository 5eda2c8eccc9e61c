#include "support/files.h"

#include <unistd.h>

#include <fstream>

#include "tests/helpers.h"

namespace shardwright {
namespace {

namespace fs = std::filesystem;

class Files : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder_); }
  void TearDown() override { fs::remove_all(folder_); }
  auto entries() const { return std::distance(fs::directory_iterator(folder_), {}); }

  Path folder_ = Path(testing::TempDir()) / ("shardwright-files-" + std::to_string(getpid()));
};

TEST_F(Files, AFileChangesOnlyAtCommit) {
  const Path path = folder_ / "file";
  std::ofstream(path) << "old";
  for (const bool commits : {false, true}) {
    {
      StagedFile staged(path, 3);
      std::string_view("new").copy(staged.bytes().data(), 3);
      EXPECT_EQ(read_text(path), "old");
      if (commits) staged.commit();
    }
    EXPECT_EQ(read_text(path), commits ? "new" : "old");
    EXPECT_EQ(entries(), 1);
  }
}

TEST_F(Files, AFolderThatIsNotCommittedLeavesNothing) {
  StagedFolder(folder_ / "out").write("a/b", "text");
  EXPECT_EQ(entries(), 0);
}

TEST_F(Files, AFolderKeepsWhatItDoesNotName) {
  fs::create_directory(folder_ / "devices");
  for (const char* name : {"notes", "stale", "devices/9"}) std::ofstream(folder_ / name) << "old";
  {
    StagedFolder staged(folder_);
    staged.write("devices/0", "new");
    staged.drop("stale");
    staged.commit();
  }
  EXPECT_EQ(read_text(folder_ / "notes"), "old");
  EXPECT_EQ(read_text(folder_ / "devices/0"), "new");
  EXPECT_FALSE(fs::exists(folder_ / "devices/9"));
  EXPECT_EQ(entries(), 2);
}

}  // namespace
}  // namespace shardwright
