#include "text/bpe/pre_tokenizer.hpp"

#include <ranges>
#include <utility>

#include "text/bpe/byte_alphabet.hpp"

namespace troupe::bpe {
namespace {

using Behavior = PreTokenizer::Split::Behavior;

bool joins(Behavior behavior, bool left_matches, bool right_matches) {
  if (behavior == Behavior::contiguous) return left_matches == right_matches;
  if (behavior == Behavior::merged_with_previous) return !left_matches && right_matches;
  return behavior == Behavior::merged_with_next && left_matches && !right_matches;
}

// Takes the matches and the gaps between them in order, and hands on the pieces that they make.
class Splitter {
 public:
  Splitter(const PreTokenizer::Split& step, Piece whole, const PieceSink& next)
      : step_(step), whole_(whole), next_(next) {}

  Status run() {
    TROUPE_TRY(step_.pattern.for_each_match(whole_.text, [this](ByteRange match) { return take_match(match); }));
    if (whole_.text.size() > open_.end) TROUPE_TRY(extend(whole_.text.size(), step_.invert));
    return close();
  }

 private:
  Status take_match(ByteRange match) {
    if (match.begin > open_.end) TROUPE_TRY(extend(match.begin, step_.invert));
    return extend(match.end, !step_.invert);
  }

  Status extend(size_t end, bool matches) {
    if (!joins(step_.behavior, last_matches_, matches)) TROUPE_TRY(close());
    open_.end = end;
    last_matches_ = matches;
    return {};
  }

  Status close() {
    const size_t begin = std::exchange(open_.begin, open_.end);
    if (begin == open_.end || (last_matches_ && step_.behavior == Behavior::removed)) return {};
    return next_({whole_.text.substr(begin, open_.end - begin), whole_.starts_input && begin == 0});
  }

  const PreTokenizer::Split& step_;
  Piece whole_;
  const PieceSink& next_;
  ByteRange open_;
  bool last_matches_ = false;
};

Status run(const PreTokenizer::Split& step, Piece piece, const PieceSink& next) {
  return Splitter(step, piece, next).run();
}

Status run(const PreTokenizer::Prefix& step, Piece piece, const PieceSink& next) {
  if (piece.text.starts_with(step.prefix) || (step.only_at_start && !piece.starts_input)) return next(piece);
  return next({std::string(step.prefix).append(piece.text), piece.starts_input});
}

Status run(const PreTokenizer::MarkSpaces& step, Piece piece, const PieceSink& next) {
  std::string marked;
  marked.reserve(piece.text.size());
  for (const char byte : piece.text) {
    if (byte == ' ') {
      marked += step.mark;
    } else {
      marked += byte;
    }
  }
  return next({marked, piece.starts_input});
}

Status run(PreTokenizer::ToByteAlphabet /*step*/, Piece piece, const PieceSink& next) {
  return next({to_byte_alphabet(piece.text), piece.starts_input});
}

}  // namespace

PieceSink PreTokenizer::feeding(PieceSink words) const {
  PieceSink sink = std::move(words);
  for (const Step& step : std::views::reverse(steps)) {
    sink = [&step, next = std::move(sink)](Piece piece) {
      return std::visit([&](const auto& kind) { return run(kind, piece, next); }, step);
    };
  }
  return sink;
}

}  // namespace troupe::bpe
