#include "checkpoint/array_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

namespace shardwright {

ArrayFile::ArrayFile(const StagedFile& file, Path target)
    : target_(std::move(target)), descriptor_(open(file.path().c_str(), O_WRONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) refuse();
}

ArrayFile::ArrayFile(const StagedFile& file, Path target, const std::vector<SafetensorsWriter::Entry>& entries,
                     const std::map<std::string, std::string>& metadata)
    : ArrayFile(file, std::move(target)) {
  std::string header;
  std::tie(header, next_) = SafetensorsWriter::header(entries, metadata);
  write_at(0, header);
}

ArrayFile::~ArrayFile() { close(descriptor_); }

void ArrayFile::append(const std::string& array, std::string_view bytes) {
  int64_t& next = next_.at(array);
  write_at(next, bytes);
  // Only a hint. Whatever fails shows when the file is synced.
  if (std::ssize(bytes) >= kWindowBytes / 16)
    sync_file_range(descriptor_, next, std::ssize(bytes), SYNC_FILE_RANGE_WRITE);
  next += std::ssize(bytes);
}

void ArrayFile::write_at(int64_t start, std::string_view bytes) const {
  if (lseek(descriptor_, start, SEEK_SET) < 0) refuse();
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    if (written < 0) refuse();
    bytes.remove_prefix(written);
  }
}

void ArrayFile::refuse() const {
  const int code = errno;
  fail(ErrorKind::WriteFailed, target_.string(), "cannot write it: {}; choose another place, or make room",
       std::strerror(code));
}

}  // namespace shardwright
