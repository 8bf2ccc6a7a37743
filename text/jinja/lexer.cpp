#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "text/jinja/run.hpp"
#include "text/jinja/unicode.hpp"

namespace troupe::jinja {
namespace {

using Kind = Token::Kind;
constexpr size_t npos = std::string_view::npos;
constexpr size_t max_name_bytes = 256;

std::string normalize_newlines(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i).starts_with("\r\n")) continue;
    result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      const size_t tag = find_tag(at_);
      read_text_until(tag);
      if (tag < source_.size()) read_tag();
    }
    emit(Kind::end, "the end of the template");
    return std::move(tokens_);
  }

 private:
  [[noreturn]] void refuse(std::string message) { throw Failure{std::move(message), line()}; }

  int line() {
    for (; counted_ < at_; ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  void emit(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line()}); }

  bool has_one_of(size_t at, std::string_view choices) const {
    return at < source_.size() && choices.find(source_[at]) != npos;
  }

  bool accept(std::string_view text) {
    if (!source_.substr(at_).starts_with(text)) return false;
    at_ += text.size();
    return true;
  }

  size_t after_spaces(size_t at) const {
    while (at < source_.size() && is_space(char_at(source_, at).code)) at = char_at(source_, at).end;
    return at;
  }

  size_t find_tag(size_t at) const {
    at = source_.find('{', at);
    while (at != npos && !has_one_of(at + 1, "{%#")) at = source_.find('{', at + 1);
    return std::min(at, source_.size());
  }

  void read_text_until(size_t tag) {
    size_t blank = tag;
    while (blank > at_ && is_space(char_before(source_, blank).code)) blank = char_before(source_, blank).begin;
    size_t end = tag;
    if (has_one_of(tag + 2, "-")) {
      end = blank;
    } else if (has_one_of(tag + 1, "%#") && !has_one_of(tag + 2, "+")) {
      size_t line_start = tag;
      while (line_start > blank && source_[line_start - 1] != '\n') --line_start;
      if (line_start == 0 || source_[line_start - 1] == '\n') end = line_start;
    }
    if (end > at_) emit(Kind::text, source_.substr(at_, end - at_));
    at_ = tag;
  }

  // Also takes the white space that the tag's end removes.
  bool accept_tag_end(std::string_view closer) {
    const bool is_print = closer == "}}";
    const bool has_sign = has_one_of(at_, is_print ? "-" : "+-");
    if (!source_.substr(at_ + (has_sign ? 1 : 0)).starts_with(closer)) return false;
    const bool strips = accept("-");
    accept("+");
    accept(closer);
    if (strips) at_ = after_spaces(at_);
    if (!has_sign && !is_print) accept("\n");
    return true;
  }

  // Where the closer starts, if the tag at `tag` is a block that holds only this word.
  size_t match_bare_tag(size_t tag, std::string_view word) const {
    if (!has_one_of(tag + 1, "%")) return npos;
    const size_t begin = after_spaces(tag + (has_one_of(tag + 2, "+-") ? 3 : 2));
    if (!source_.substr(begin).starts_with(word)) return npos;
    const size_t closer = after_spaces(begin + word.size());
    return source_.substr(closer + (has_one_of(closer, "+-") ? 1 : 0)).starts_with("%}") ? closer : npos;
  }

  void read_tag() {
    if (const size_t closer = match_bare_tag(at_, "raw"); closer != npos) {
      read_raw(closer);
      return;
    }
    const char opener = source_[at_ + 1];
    at_ += has_one_of(at_ + 2, "+-") ? 3 : 2;
    if (opener == '#') {
      skip_comment();
    } else {
      emit(opener == '{' ? Kind::print_begin : Kind::block_begin, "a tag");
      read_code(opener == '{' ? "}}" : "%}");
    }
  }

  void read_raw(size_t closer) {
    at_ = source_[closer] == '-' ? after_spaces(closer + 3) : source_.find('}', closer) + 1;
    size_t tag = find_tag(at_);
    while (tag < source_.size() && match_bare_tag(tag, "endraw") == npos) tag = find_tag(tag + 1);
    if (tag == source_.size()) refuse("'raw' lacks its 'endraw'");
    read_text_until(tag);
    at_ = match_bare_tag(tag, "endraw");
    accept_tag_end("%}");
  }

  void skip_comment() {
    const size_t closer = source_.find("#}", at_);
    if (closer == npos) refuse("a comment is not closed");
    at_ = closer > at_ && has_one_of(closer - 1, "+-") ? closer - 1 : closer;
    accept_tag_end("#}");
  }

  void read_code(std::string_view closer) {
    int open_braces = 0;
    while (true) {
      at_ = after_spaces(at_);
      if (at_ == source_.size()) refuse("a tag is not closed");
      const int closer_line = line();
      if ((open_braces <= 0 || closer != "}}") && accept_tag_end(closer)) {
        tokens_.push_back({Kind::tag_end, std::string(closer), closer_line});
        return;
      }
      if (source_[at_] == '{') ++open_braces;
      if (source_[at_] == '}') --open_braces;
      read_token();
    }
  }

  bool at_name_char() const {
    return at_ < source_.size() && (source_[at_] == '_' || is_letter_or_number(char_at(source_, at_).code));
  }

  void read_token() {
    const size_t begin = at_;
    if (has_one_of(at_, digits)) {
      read_number();
    } else if (has_one_of(at_, "'\"")) {
      read_string();
    } else if (at_name_char()) {
      while (at_name_char()) at_ = char_at(source_, at_).end;
      // Looking a name up counts as one step, whatever its length.
      if (at_ - begin > max_name_bytes) refuse("a name is too long");
      emit(Kind::name, source_.substr(begin, at_ - begin));
    } else {
      static constexpr std::array pairs{"//", "**", "==", "!=", "<=", ">="};
      if (std::ranges::none_of(pairs, [&](const char* pair) { return accept(pair); })) at_ = char_at(source_, at_).end;
      emit(Kind::symbol, source_.substr(begin, at_ - begin));
    }
  }

  // Takes `lead` bytes and the digits after them, if there are any.
  bool accept_digits(size_t lead, std::string_view allowed = digits) {
    if (!has_one_of(at_ + lead, allowed)) return false;
    at_ += lead;
    while (has_one_of(at_, allowed) || (has_one_of(at_, "_") && has_one_of(at_ + 1, allowed))) ++at_;
    return true;
  }

  void read_number() {
    const size_t begin = at_;
    bool real = false;
    if (!(source_[at_] == '0' && has_one_of(at_ + 1, "xXoObB") && accept_digits(2, "0123456789abcdefABCDEF"))) {
      accept_digits(0);
      // In `rows.0.1` the digits are two indexes.
      if (source_[begin - 1] != '.') {
        real = has_one_of(at_, ".") && accept_digits(1);
        real |= has_one_of(at_, "eE") && accept_digits(has_one_of(at_ + 1, "+-") ? 2 : 1);
      }
    }
    emit(real ? Kind::real : Kind::integer, source_.substr(begin, at_ - begin));
    std::erase(tokens_.back().text, '_');
  }

  void read_string() {
    Token token{Kind::string, "", line()};
    const std::string_view quote = source_.substr(at_++, 1);
    while (!accept(quote)) {
      if (at_ + 1 >= source_.size()) throw Failure{"a string is not closed", token.line};
      if (accept("\\")) {
        token.text += read_escape();
      } else {
        token.text += source_[at_++];
      }
    }
    tokens_.push_back(std::move(token));
  }

  std::string read_escape() {
    if (accept("\n")) return "";
    if (const size_t which = std::string_view("\\'\"abfnrtv").find(source_[at_]); which != npos) {
      ++at_;
      return {"\\'\"\a\b\f\n\r\t\v"[which]};
    }
    if (accept("x")) return read_code_point(16, 2);
    if (accept("u")) return read_code_point(16, 4);
    if (accept("U")) return read_code_point(16, 8);
    return has_one_of(at_, "01234567") ? read_code_point(8, 3) : "\\";
  }

  std::string read_code_point(int base, size_t size) {
    const std::string_view text = source_.substr(at_, size);
    uint32_t code = 0;
    const size_t used = std::from_chars(text.begin(), text.end(), code, base).ptr - text.begin();
    if (base == 16 && used != size) refuse("an escape in a string has too few digits");
    at_ += used;
    return encode(code);
  }

  static constexpr std::string_view digits = "0123456789";

  std::string_view source_;
  size_t at_ = 0;
  size_t counted_ = 0;  // how far line_ has been brought
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  const std::string normalized = normalize_newlines(source);
  return Lexer(normalized).run();
}

}  // namespace troupe::jinja
