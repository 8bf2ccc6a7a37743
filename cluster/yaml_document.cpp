#include "cluster/yaml_document.hpp"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

#include "base/units.hpp"
#include "cluster/spelling.hpp"

namespace troupe {
namespace {

using Kind = YamlNode::Kind;

constexpr size_t max_file_bytes = MiB;
constexpr size_t max_depth = 32;
constexpr size_t max_merged_keys = 100'000;

// Thrown through yaml-cpp's parser, whose handlers have no other way to stop it.
struct Mistake {
  int32_t line;
  std::string message;
};

// yaml-cpp's own tree keeps duplicate keys, ignores merge keys and allows cycles, so this one is built from its events.
class Builder : public YAML::EventHandler {
 public:
  explicit Builder(std::string_view secret) : secret_(secret) {}

  YamlDocument take() { return std::move(document_); }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // At a stray comma yaml-cpp reports empty documents for ever.
    if (mark.pos == document_start_) throw YAML::ParserException(mark, "unexpected character");
    document_start_ = mark.pos;
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { finish(make(Kind::empty, mark, ""), anchor); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    YamlNode* node = make(Kind::scalar, mark, tag);
    node->text = value;
    node->quoted = tag != "?";
    finish(node, anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) fail(mark.line + 1, "this alias is inside its own anchor; remove it");
    finish(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open_.push_back({make(Kind::list, mark, tag), anchor});
  }
  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open_.push_back({make(Kind::mapping, mark, tag), anchor});
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    YamlNode* node;
    YAML::anchor_t anchor;
    const YamlNode* key = nullptr;     // the key whose value comes next
    const YamlNode* merged = nullptr;  // the value of <<
    std::map<std::string_view, int32_t> key_lines;
  };

  bool in_secret() const { return !open_.empty() && open_[0].key && open_[0].key->text == secret_; }

  [[noreturn]] void fail(int32_t line, const std::string& message) const {
    std::string path;
    for (const Open& open : open_) {
      if (open.key) path += concat(path.empty() ? "" : ".", open.key->text);
      if (in_secret()) break;
    }
    throw Mistake{line, path.empty() ? message : concat(printable(path), ": ", message)};
  }

  YamlNode* make(Kind kind, const YAML::Mark& mark, const std::string& tag) {
    const int32_t line = mark.line + 1;
    if (open_.empty() && document_.root && kind != Kind::empty) {
      // A first line such as "model:name" is a whole document to yaml-cpp.
      if (document_.root->kind == Kind::scalar) throw YAML::ParserException(mark, "text before the first key");
      fail(line, "a second YAML document starts here; remove the '---' before it, or indent it like the first key");
    }
    if (open_.size() > max_depth) fail(line, concat("nested more than ", max_depth, " deep; check the brackets"));
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org,")) {
      if (in_secret()) fail(line, "a value that starts with ! is a tag; put it in quotes");
      fail(line, concat("the tag ", printable(tag), " means nothing here; write the value itself"));
    }
    return document_.nodes.emplace_back(std::make_unique<YamlNode>(YamlNode{kind, line})).get();
  }

  void finish(const YamlNode* node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      if (node->kind != Kind::empty) document_.root = node;
      return;
    }
    Open& parent = open_.back();
    if (parent.node->kind == Kind::list) {
      parent.node->items.push_back(node);
    } else if (!parent.key) {
      add_key(parent, node);
    } else if (const YamlNode* key = std::exchange(parent.key, nullptr); key->text == "<<") {
      parent.merged = node;
    } else {
      parent.node->entries.push_back({key, node});
    }
  }

  void add_key(Open& mapping, const YamlNode* key) {
    if (key->kind != Kind::scalar) {
      fail(key->line, "expected the name of a key; remove any stray comma, and quote a value that starts with [ or {");
    }
    mapping.key = key;
    const auto [first, is_new] = mapping.key_lines.emplace(key->text, key->line);
    if (!is_new) fail(key->line, concat("already set on line ", first->second, "; keep one of the two"));
  }

  void close() {
    Open open = std::move(open_.back());
    open_.pop_back();
    if (open.merged && open.merged->kind == Kind::list) {
      for (const YamlNode* source : open.merged->items) merge(*source, open);
    } else if (open.merged) {
      merge(*open.merged, open);
    }
    finish(open.node, open.anchor);
  }

  // A mapping's own keys win, and then the earlier source's.
  void merge(const YamlNode& source, Open& target) {
    const int32_t line = target.key_lines.at("<<");
    if (source.kind != Kind::mapping) fail(line, "'<<' merges only mappings; write <<: *name");
    merged_keys_ += source.entries.size() + 1;
    if (merged_keys_ > max_merged_keys) {
      fail(line, concat("the file merges more than ", max_merged_keys, " keys; use fewer '<<'"));
    }
    for (const YamlNode::Entry& entry : source.entries) {
      if (target.key_lines.emplace(entry.key->text, entry.key->line).second) target.node->entries.push_back(entry);
    }
  }

  std::string_view secret_;
  YamlDocument document_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, const YamlNode*> anchors_;  // finished nodes only, which rules out cycles
  size_t merged_keys_ = 0;
  int document_start_ = -1;
};

// A cause that shows in the text of a line, which is the one where yaml-cpp stopped or one above it.
std::optional<std::string> find_slip(std::string_view line, bool stopped_here, const std::string& complaint) {
  const std::string_view code = line.substr(0, line.find('#'));
  if (code.starts_with("```")) return "this is a Markdown fence; remove the line";
  if (code.find("\xc2\xa0") != std::string::npos) return "the line holds a no-break space; retype its spaces";
  const bool odd_quotes = std::ranges::count(code, '"') % 2 == 1 || std::ranges::count(code, '\'') % 2 == 1;
  if (odd_quotes && complaint == YAML::ErrorMsg::EOF_IN_SCALAR) return "a quote is never closed; close it";
  if (!stopped_here) return std::nullopt;

  if (line.find('\t') < line.find_first_not_of(" \t")) return "the line is indented with a tab; use spaces";
  if (complaint.starts_with(YAML::ErrorMsg::UNKNOWN_ANCHOR)) {
    return "this alias has no anchor; define &name above the line that uses *name";
  }
  return concat("not valid YAML (", printable(complaint),
                "); check the indentation, quotes, brackets and the space after each colon, here and just above");
}

// yaml-cpp's messages speak of its grammar, so the text itself is searched for a key and a cause.
Mistake explain_syntax_error(const YAML::Exception& error, const std::string& bytes, std::string_view secret) {
  std::istringstream lines(bytes);
  bool in_secret = false;
  for (int32_t number = 1;; ++number) {
    std::string line;
    std::getline(lines, line);
    std::erase(line, '\0');  // the other half of UTF-16's ASCII
    const bool top_level = !line.empty() && std::isalpha(static_cast<uint8_t>(line[0]));
    in_secret = line.find(secret) < line.find('#') || (in_secret && !top_level);
    const auto slip = find_slip(line, number > error.mark.line || lines.eof(), error.msg);
    if (!slip) continue;
    if (in_secret) return {number, concat(secret, ": ", *slip)};
    line.erase(0, line.find_first_not_of(" \t"));
    const size_t colon = line.find(':');
    return {number, colon == std::string::npos ? *slip : concat(printable(line.substr(0, colon)), ": ", *slip)};
  }
}

Error too_large(const std::filesystem::path& file) {
  return bad_input(file.string(), ": larger than ", format_size(max_file_bytes), "; is this the right file?");
}

}  // namespace

Result<std::string> read_yaml_file(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  std::string bytes(max_file_bytes + 1, '\0');
  stream.read(bytes.data(), std::ssize(bytes));
  if (!stream.is_open() || stream.bad()) {
    const int cause = errno;
    return Error{cause == ENOENT ? ErrorKind::not_found : ErrorKind::bad_input, std::strerror(cause)}.within(
        file.string());
  }
  if (std::cmp_greater(stream.gcount(), max_file_bytes)) return too_large(file);
  return bytes.substr(0, stream.gcount());
}

Result<YamlDocument> parse_yaml(std::string bytes, const std::filesystem::path& file, std::string_view secret) {
  if (bytes.size() > max_file_bytes) return too_large(file);
  // YAML lets a lone CR end a line, but yaml-cpp does not.
  if (bytes.find('\n') == std::string::npos) std::ranges::replace(bytes, '\r', '\n');
  // yaml-cpp lets an unclosed quote swallow the rest of a file that ends in a line break. UTF-16 cannot be cut
  // bytewise.
  if (bytes.find('\0') == std::string::npos) bytes.erase(bytes.find_last_not_of(" \t\r\n") + 1);

  const auto located = [&](const Mistake& mistake) {
    return bad_input(file.string(), ':', mistake.line, ": ", mistake.message);
  };
  try {
    std::istringstream stream(bytes);
    YAML::Parser parser(stream);
    Builder builder(secret);
    while (parser.HandleNextDocument(builder)) {
    }
    return builder.take();
  } catch (const Mistake& mistake) {
    return located(mistake);
  } catch (const YAML::Exception& error) {
    return located(explain_syntax_error(error, bytes, secret));
  }
}

}  // namespace troupe
