#pragma once

#include <filesystem>
#include <string_view>

// What the names of folders and models mean, so that the configuration and the downloader read them alike.
namespace troupe {

std::filesystem::path home_folder();

// Letters, digits and `._-`, with no leading dot: safe as one part of a path or URL.
bool is_plain_name(std::string_view name);

// NAME or OWNER/NAME, as the Hugging Face hub allows them.
bool is_hub_id(std::string_view name);

}  // namespace troupe
