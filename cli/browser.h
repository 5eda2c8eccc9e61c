// Showing a page in the user's browser.
#pragma once

#include <filesystem>
#include <string>

namespace shardwright::cli {

/// Starts the program that BROWSER names, or on a desktop xdg-open, and does not wait. False if there is none.
bool open_in_browser(const std::string& address);

/// A name for a page, in a new folder that only this user can read. The browser needs it after this process has ended.
std::filesystem::path temporary_page();

}  // namespace shardwright::cli
