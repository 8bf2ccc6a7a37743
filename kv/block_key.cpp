#include "kv/block_key.hpp"

#include <openssl/evp.h>

#include <bit>
#include <cstring>
#include <memory>
#include <string>

#include "base/assert.hpp"
#include "device/kv_layout.hpp"

namespace troupe {
namespace {

static_assert(std::endian::native == std::endian::little, "keys hash integers as they lie in memory");

// Each field carries its tag and length, so that no two lists of fields give the same bytes.
class Fields {
 public:
  Fields() { bytes_.reserve(256); }

  template <class Range>
  Fields& add(char tag, const Range& values) {
    const auto bytes = std::as_bytes(std::span(values));
    const uint64_t size = bytes.size();
    bytes_.push_back(tag);
    bytes_.append(reinterpret_cast<const char*>(&size), sizeof size);
    bytes_.append(reinterpret_cast<const char*>(bytes.data()), size);
    return *this;
  }

  Digest digest() const { return sha256(bytes_); }

 private:
  std::string bytes_;
};

}  // namespace

Digest sha256(std::string_view bytes) {
  // SHA256() looks the algorithm up on every call, which takes longer than hashing a block.
  static const EVP_MD* const algorithm = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  thread_local const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  Digest sum{};
  const bool hashed = EVP_DigestInit_ex2(context.get(), algorithm, nullptr) == 1 &&
                      EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()) == 1 &&
                      EVP_DigestFinal_ex(context.get(), sum.data(), nullptr) == 1;
  TROUPE_ASSERT(hashed);
  return sum;
}

Digest model_key(const Digest& weights_fingerprint, std::string_view maths) {
  // `maths` names any other type. Dropping this field would change the key of every stored block.
  constexpr std::string_view default_kv_type = "bf16";
  constexpr std::array<uint32_t, 2> layout{kv_layout_version, block_tokens};
  return Fields().add('w', weights_fingerprint).add('m', maths).add('y', default_kv_type).add('l', layout).digest();
}

Digest root_key(const Digest& model, std::string_view tenant, std::string_view salt) {
  return Fields().add('M', model).add('n', tenant).add('s', salt).digest();
}

void extend_keys(const Digest& root, std::span<const TokenId> tokens, std::vector<Digest>& keys) {
  while ((keys.size() + 1) * block_tokens <= tokens.size()) {
    const auto block = tokens.subspan(keys.size() * block_tokens, block_tokens);
    keys.push_back(Fields().add('p', keys.empty() ? root : keys.back()).add('t', block).digest());
  }
}

uint64_t tenant_tag(std::string_view tenant) {
  return BlockName{sha256(tenant)}.hint();
}

BlockRecord record_of(std::span<const Digest> keys, int32_t block, int32_t group, uint64_t tenant) {
  return {.name = {keys[block], group},
          .parent = block == 0 ? 0 : BlockName{keys[block - 1], group}.hint(),
          .anchor = BlockName{keys[block - (block % blocks_per_run)]}.hint(),
          .tenant = tenant};
}

BlockHint BlockName::hint() const {
  BlockHint head = 0;
  std::memcpy(&head, key.data(), sizeof head);
  return head + group;
}

}  // namespace troupe
