// Commands about a model's files.

#include <fstream>
#include <iostream>

#include "api/chat_prompt.hpp"
#include "cluster/spelling.hpp"
#include "model/files/file_io.hpp"
#include "model/files/hub.hpp"
#include "model/files/progress_bar.hpp"
#include "model/files/random_checkpoint.hpp"
#include "tools/cli/local_commands.hpp"
#include "tools/cli/options.hpp"

namespace troupe::cli {
namespace {

namespace fs = std::filesystem;

Status copy_text_files(const fs::path& from, const fs::path& to) {
  for (const char* name : {"tokenizer.json", "tiktoken.model", "tokenizer_config.json", "special_tokens_map.json",
                           "chat_template.jinja", "chat_template.json"}) {
    if (!is_file(from / name)) continue;
    const std::string bytes = TROUPE_TRY(read_small_file(from / name));
    TROUPE_TRY(replace_file(to / name, bytes));
  }
  return {};
}

}  // namespace

Status render_prompt(const std::string& model, const RenderArguments& arguments) {
  const std::string tool_format = arguments.tool_format.value_or("auto");
  const std::string reasoning_format = arguments.reasoning_format.value_or("auto");
  TROUPE_TRY(of_option("--tool-format", choose(tool_format, tool_format_names())));
  TROUPE_TRY(of_option("--reasoning-format", choose(reasoning_format, reasoning_format_names())));
  const fs::path request = arguments.request;
  if (is_folder(request)) return bad_input(request.string(), " is a folder; name a JSON file with `messages`");
  // A stream, since the request may come through a pipe.
  const std::ifstream file(request == "-" ? "/dev/stdin" : request, std::ios::binary);
  if (!file) return bad_input(file_error("read", request).message);
  const std::string body = concat(file.rdbuf());

  const fs::path folder = TROUPE_TRY(resolve_model(model, Fetch::without_weights, stderr_progress_bar()));
  const ChatTemplate chat_template = TROUPE_TRY(ChatTemplate::load(folder, arguments.chat_template));
  const ChatDialect dialect = recognise_dialect(chat_template, tool_format, reasoning_format);
  const bool as_served = !arguments.chat_template || arguments.tool_format || arguments.reasoning_format;
  const auto prompt = render_chat_request(body, chat_template, as_served ? &dialect : nullptr);
  if (!prompt) return prompt.error().within(request.string());
  std::cout << prompt->text;
  return {};
}

Status make_random_checkpoint(const RandomCheckpointArguments& arguments) {
  const size_t dtype = TROUPE_TRY(of_option("--dtype", choose(arguments.dtype, checkpoint_dtypes)));
  const uint64_t shard_bytes = TROUPE_TRY(of_option("--shard-size", parse_size(arguments.shard_size)));
  std::optional<fs::path> text_files;
  if (!arguments.tokenizer.empty()) {
    text_files = TROUPE_TRY(resolve_model(arguments.tokenizer, Fetch::without_weights, stderr_progress_bar()));
  }

  TROUPE_TRY(write_random_checkpoint(arguments.config, arguments.folder,
                                     {arguments.seed, static_cast<DType>(dtype), shard_bytes}));
  if (text_files) TROUPE_TRY(copy_text_files(*text_files, arguments.folder));
  std::cout << "wrote " << arguments.folder << (text_files ? "" : "; to serve it, add a tokenizer.json") << '\n';
  return {};
}

}  // namespace troupe::cli
