#include "text/bpe/rewriter.hpp"

#include <algorithm>

namespace troupe::bpe {
namespace {

std::span<const ByteRange> ending_after(std::span<const ByteRange> ranges, size_t at) {
  return {std::ranges::upper_bound(ranges, at, {}, &ByteRange::end), ranges.end()};
}

void mark_from_request(PromptText& target, ByteRange part) {
  if (!target.from_request.empty() && target.from_request.back().end == part.begin) {
    target.from_request.back().end = part.end;
  } else if (part.begin < part.end) {
    target.from_request.push_back(part);
  }
}

}  // namespace

size_t PromptView::next_request_byte(size_t at) const {
  const auto ahead = ending_after(from_request, at);
  return ahead.empty() ? text.size() : std::max(at, ahead.front().begin);
}

void PromptView::append_to(PromptText& target, ByteRange part) const {
  if (part.begin == part.end) return;
  const auto moved = [&](size_t at) { return target.text.size() + std::clamp(at, part.begin, part.end) - part.begin; };
  for (const ByteRange range : ending_after(from_request, part.begin)) {
    if (range.begin >= part.end) break;
    mark_from_request(target, {moved(range.begin), moved(range.end)});
  }
  target.text += text.substr(part.begin, part.end - part.begin);
}

void Rewriter::replace(ByteRange part, std::string_view replacement) {
  source_.append_to(target_, {copied_, part.begin});
  if (source_.next_request_byte(part.begin) < part.end) {
    mark_from_request(target_, {target_.text.size(), target_.text.size() + replacement.size()});
  }
  target_.text += replacement;
  copied_ = part.end;
}

PromptText Rewriter::finish() && {
  source_.append_to(target_, {copied_, source_.text.size()});
  return std::move(target_);
}

}  // namespace troupe::bpe
