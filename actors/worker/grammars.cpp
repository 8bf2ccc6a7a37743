#include "actors/worker/grammars.hpp"

#include <atomic>
#include <mutex>
#include <optional>
#include <utility>

#include "api/worker_pool.hpp"
#include "base/units.hpp"
#include "text/grammar/matcher.hpp"
#include "text/tokenizer.hpp"

namespace troupe {
namespace {

constexpr size_t program_bytes = 64 * MiB;
constexpr size_t mask_bytes = 128 * MiB;
// Two, so that one slow grammar does not hold up all the others.
constexpr size_t threads = 2;
// Each sequence has at most one job.
constexpr size_t most_waiting_jobs = 65536;
// More than a step gives, so only a sequence that has moved here has more to catch up on.
constexpr size_t most_quick_tokens = 64;

struct Tables {
  explicit Tables(grammar::Vocabulary vocabulary)
      : programs(vocabulary.spelling(), program_bytes), masks(std::move(vocabulary), mask_bytes) {}

  grammar::Programs programs;
  grammar::LexemeMasks masks;
};

}  // namespace

struct Grammars::Shared {
  // A worker that is never asked for a grammar never pays for the tokenizer or the tables.
  Tables& tables() {
    std::call_once(making, [this] { made = &storage.emplace(make_vocabulary()); });
    return *made;
  }

  std::function<grammar::Vocabulary()> make_vocabulary;
  std::once_flag making;
  std::optional<Tables> storage;
  std::atomic<Tables*> made = nullptr;
  WorkerPool pool{threads, most_waiting_jobs};  // last, so that its jobs end before the tables go
};

// While `busy_`, everything else in it belongs to the pool's thread. The scheduler accepts no token then, as it has
// been given no mask.
class Grammars::Follower : public Constraint, public std::enable_shared_from_this<Follower> {
 public:
  Follower(Shared& shared, std::string grammar, std::span<const TokenId> generated, Wake wake)
      : shared_(shared),
        grammar_(std::move(grammar)),
        unread_(generated.begin(), generated.end()),
        wake_(std::move(wake)) {}

  std::vector<TokenMask> masks(std::span<const TokenId> draft) override {
    if (!start()) return {};
    std::vector<TokenMask> found = matcher_->quick_masks(draft);
    if (found.empty()) hand_over();
    return found;
  }

  void accept(TokenId token) override { unread_.push_back(token); }

  std::vector<TokenId> forced(int32_t most) override {
    return start() ? matcher_->forced(most) : std::vector<TokenId>();
  }

  // Brings the matcher up to date if that is quick, and otherwise has it done elsewhere.
  bool start() {
    if (busy_) return false;
    if (Tables* tables = shared_.made; !matcher_ && tables != nullptr) {
      if (auto program = tables->programs.find(grammar_)) matcher_.emplace(std::move(program), tables->masks);
    }
    const bool quick = matcher_ && unread_.size() <= most_quick_tokens;
    quick ? catch_up() : hand_over();
    return quick;
  }

 private:
  void catch_up() {
    for (const TokenId token : unread_) matcher_->accept(token);
    unread_.clear();
  }

  void hand_over() {
    busy_ = true;
    const bool queued = shared_.pool.submit([weak = weak_from_this()] {
      const auto self = weak.lock();
      if (!self) return;
      const Status outcome = self->prepare();
      if (outcome) self->busy_ = false;
      self->wake_(outcome);
    });
    if (!queued) wake_(overloaded("too many grammars are waiting to be compiled"));
  }

  Status prepare() {
    Tables& tables = shared_.tables();
    if (!matcher_) matcher_.emplace(TROUPE_TRY(tables.programs.get(grammar_)), tables.masks);
    catch_up();
    matcher_->mask();
    return {};
  }

  Shared& shared_;
  std::string grammar_;
  std::vector<TokenId> unread_;
  Wake wake_;
  std::optional<grammar::Matcher> matcher_;
  std::atomic<bool> busy_ = false;
};

Grammars::Grammars(TokenizerSource tokenizer, int32_t vocab_size, std::vector<TokenId> end_tokens)
    : shared_(std::make_shared<Shared>()) {
  shared_->make_vocabulary = [source = std::move(tokenizer), vocab_size, ends = std::move(end_tokens)] {
    const Result<Tokenizer> text = Tokenizer::parse(source);
    TROUPE_ASSERT(text);
    return grammar::Vocabulary(*text, vocab_size, ends);
  };
}

std::shared_ptr<Constraint> Grammars::constrain(std::string grammar, std::span<const TokenId> generated, Wake wake) {
  auto follower = std::make_shared<Follower>(*shared_, std::move(grammar), generated, std::move(wake));
  // So that a new grammar compiles while the prompt is computed.
  follower->start();
  return follower;
}

}  // namespace troupe
