#include <algorithm>

#include "base/units.hpp"
#include "transport/rank_links.hpp"

namespace troupe {
namespace {

// Up to here the second exchange of a split reduction costs more than the bytes that it saves.
constexpr size_t largest_whole_reduction = 64 * KiB;

class HostCollectives final : public Collectives {
 public:
  HostCollectives(RankLinks& links, std::vector<int32_t> members, int32_t own_rank)
      : links_(links),
        members_(std::move(members)),
        rank_(static_cast<int32_t>(std::ranges::find(members_, own_rank) - members_.begin())) {}

  int32_t rank() const override { return rank_; }
  int32_t size() const override { return static_cast<int32_t>(members_.size()); }

  // Whole or split, each sum has the same order, so a token's bits do not depend on its batch.
  Status all_reduce(std::span<float> values) override {
    const bool whole = size() <= 2 || values.size_bytes() <= largest_whole_reduction;
    const auto share = [&](int32_t member) {
      const size_t first = values.size() * member / size();
      return whole ? values : values.subspan(first, (values.size() * (member + 1) / size()) - first);
    };
    TROUPE_TRY(with_others([&](int32_t other) { return send(other, std::as_bytes(share(other))); }));
    TROUPE_TRY(sum_into(share(rank_)));
    if (whole) return {};
    TROUPE_TRY(with_others([&](int32_t other) { return send(other, std::as_bytes(share(rank_))); }));
    return with_others([&](int32_t other) { return receive(other, std::as_writable_bytes(share(other))); });
  }

  Status all_gather(std::span<const std::byte> in, std::span<std::byte> out) override {
    const auto piece = [&](int32_t member) { return out.subspan(out.size() / size() * member, out.size() / size()); };
    TROUPE_TRY(with_others([&](int32_t other) { return send(other, in); }));
    std::ranges::copy(in, piece(rank_).begin());
    return with_others([&](int32_t other) { return receive(other, piece(other)); });
  }

  Status send(int32_t to, std::span<const std::byte> bytes) override { return links_.send(members_.at(to), bytes); }
  Status receive(int32_t from, std::span<std::byte> bytes) override { return links_.receive(members_.at(from), bytes); }

 private:
  Status with_others(const auto& act) {
    for (int32_t step = 1; step < size(); ++step) TROUPE_TRY(act((rank_ + step) % size()));
    return {};
  }

  Status sum_into(std::span<float> own) {
    sum_.resize(own.size());
    term_.resize(own.size());
    for (int32_t member = 0; member < size(); ++member) {
      const std::span<float> term = member == rank_ ? own : std::span(term_);
      if (member != rank_) TROUPE_TRY(receive(member, std::as_writable_bytes(term)));
      if (member == 0) {
        std::ranges::copy(term, sum_.begin());
      } else {
        std::ranges::transform(sum_, term, member + 1 == size() ? own.data() : sum_.data(), std::plus());
      }
    }
    return {};
  }

  RankLinks& links_;
  std::vector<int32_t> members_;
  int32_t rank_;
  std::vector<float> sum_;
  std::vector<float> term_;
};

}  // namespace

std::unique_ptr<Collectives> make_host_collectives(RankLinks& links, std::vector<int32_t> members, int32_t own_rank) {
  return std::make_unique<HostCollectives>(links, std::move(members), own_rank);
}

}  // namespace troupe
