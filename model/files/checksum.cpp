#include "model/files/checksum.hpp"

#include <openssl/evp.h>

#include <memory>

#include "base/units.hpp"

namespace troupe {

bool is_sum(std::string_view text, SumKind kind) {
  return text.size() == (kind == SumKind::sha256 ? 64 : 40) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

Result<std::string> file_sum(const OpenFile& file, SumKind kind) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  TROUPE_ASSERT(EVP_DigestInit(context.get(), kind == SumKind::sha256 ? EVP_sha256() : EVP_sha1()) == 1);
  const auto add = [&](std::string_view bytes) { EVP_DigestUpdate(context.get(), bytes.data(), bytes.size()); };
  const uint64_t size = file.size();
  if (kind == SumKind::git_blob) add(concat("blob ", size, '\0'));
  constexpr uint64_t chunk_bytes = 64 * KiB;
  for (uint64_t offset = 0; offset < size; offset += chunk_bytes) add(TROUPE_TRY(file.read_at(offset, chunk_bytes)));
  Digest sum{};
  unsigned length = 0;
  TROUPE_ASSERT(EVP_DigestFinal(context.get(), sum.data(), &length) == 1);
  return to_hex(std::span(sum).first(length));
}

}  // namespace troupe
