// Any bytes as a request to a small model, through all that a server does short of the devices.
#pragma once

#include <string>
#include <vector>

namespace shardwright::serving {

/// Valid requests, which use every feature between them.
const std::vector<std::string>& sample_requests();

/// The status that it would get. Bytes that start with "{" are only a body, whose JSON ends at the first line feed. Any
/// others are HTTP. Whatever is thrown is a fault of the server's.
int status_of(std::string_view bytes);

}  // namespace shardwright::serving
