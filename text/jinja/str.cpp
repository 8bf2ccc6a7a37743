#include "text/jinja/str.hpp"

#include <algorithm>

#include "text/jinja/run.hpp"
#include "text/jinja/unicode.hpp"

namespace troupe::jinja {
namespace {

constexpr size_t block_bytes = 64;

size_t count_chars(std::string_view bytes) {
  return bytes.size() - std::ranges::count_if(bytes, continues_char);
}

void mark(PromptText& target, ByteRange range) {
  if (range.begin == range.end) return;
  if (!target.from_request.empty() && target.from_request.back().end == range.begin) {
    target.from_request.back().end = range.end;
    return;
  }
  Run::produce(sizeof range);
  target.from_request.push_back(range);
}

void append_bytes(PromptText& target, std::string_view bytes) {
  Run::step();
  Run::produce(bytes.size());
  target.text += bytes;
}

}  // namespace

struct Str::Buffer : Owned {
  PromptText content;
  std::vector<size_t> chars_through_block;  // filled as far as it has been needed

  size_t chars_before(size_t offset) {
    const std::string_view bytes = content.text;
    const size_t block = offset / block_bytes;
    for (size_t next = chars_through_block.size(); next < block; ++next) {
      chars_through_block.push_back(chars_before_block(next) +
                                    count_chars(bytes.substr(next * block_bytes, block_bytes)));
    }
    Run::step();
    return chars_before_block(block) + count_chars(bytes.substr(block * block_bytes, offset % block_bytes));
  }

  size_t chars_before_block(size_t block) const { return block == 0 ? 0 : chars_through_block[block - 1]; }

  // The first mark that ends after the offset.
  size_t mark_after(size_t offset) const {
    return std::ranges::upper_bound(content.from_request, offset, {}, &ByteRange::end) - content.from_request.begin();
  }
};

Str::Str(Buffer* buffer) : buffer_(buffer), data_(buffer->content.text.data()), size_(buffer->content.text.size()) {}

Str::Str(std::string_view bytes, bool from_request) {
  StrBuilder builder;
  builder.add(bytes, from_request);
  *this = builder.finish();
}

size_t Str::begin() const {
  return data_ - buffer_->content.text.data();
}

Str Str::between(size_t begin, size_t end) const {
  Str part = *this;
  part.data_ += begin;
  part.size_ = end - begin;
  return part;
}

size_t Str::index_at(size_t offset) const {
  if (offset <= block_bytes) return count_chars(view().substr(0, offset));
  return buffer_->chars_before(begin() + offset) - buffer_->chars_before(begin());
}

size_t Str::offset_of(size_t index) const {
  if (index >= length()) return size_;
  size_t offset = 0;
  if (index > block_bytes) {
    const size_t wanted = buffer_->chars_before(begin()) + index;
    const auto& counts = buffer_->chars_through_block;
    const size_t block = std::ranges::upper_bound(counts, wanted) - counts.begin();
    offset = block * block_bytes - begin();
    index = wanted - buffer_->chars_before_block(block);
  }
  while (continues_char(data_[offset]) || index-- > 0) ++offset;
  return offset;
}

bool Str::from_request_at(size_t offset) const {
  return between(offset, offset + 1).any_from_request();
}

bool Str::any_from_request() const {
  if (empty()) return false;
  const auto& marks = buffer_->content.from_request;
  const size_t first = buffer_->mark_after(begin());
  return first < marks.size() && marks[first].begin < begin() + size_;
}

Str Str::as_markup(bool markup) const {
  Str same = *this;
  same.markup_ = markup;
  return same;
}

void Str::append_to(PromptText& target) const {
  if (empty()) return;
  const size_t first = begin();
  const size_t last = first + size_;
  const size_t base = target.text.size();
  append_bytes(target, view());
  // By index, since the target may be this very buffer.
  const auto& marks = buffer_->content.from_request;
  for (size_t i = buffer_->mark_after(first); i < marks.size() && marks[i].begin < last; ++i) {
    mark(target, {base + std::max(marks[i].begin, first) - first, base + std::min(marks[i].end, last) - first});
  }
}

Str Str::operator+(const Str& tail) const {
  if (empty()) return tail.as_markup(false);
  Str sum = as_markup(false);
  if (tail.empty()) return sum;
  const std::string& bytes = buffer_->content.text;
  if (begin() + size_ != bytes.size() || bytes.capacity() - bytes.size() < tail.size()) {
    auto* roomy = Run::make<Buffer>();
    roomy->content.text.reserve(2 * size() + tail.size());
    append_to(roomy->content);
    sum = Str(roomy);
  }
  tail.append_to(sum.buffer_->content);
  sum.size_ += tail.size_;
  return sum;
}

void StrBuilder::add(std::string_view bytes, bool from_request) {
  append_bytes(content_, bytes);
  if (from_request) mark(content_, {content_.text.size() - bytes.size(), content_.text.size()});
}

void StrBuilder::add_repeated(const Str& text, size_t count) {
  for (Str block = text; count > 0 && !text.empty(); count /= 2) {
    if (count % 2 == 1) add(block);
    if (count > 1) block = block + block;
  }
}

Str StrBuilder::finish() {
  if (content_.text.empty()) return {};
  auto* buffer = Run::make<Str::Buffer>();
  buffer->content = std::move(content_);
  return Str(buffer);
}

}  // namespace troupe::jinja
