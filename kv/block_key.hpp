#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "base/ids.hpp"

// A block's key is a SHA-256 chain over everything that decides its bytes, so equal keys mean equal blocks.
// Routers and workers make keys only with these functions.
namespace troupe {

Digest sha256(std::string_view bytes);

// The start of every chain for one model. `maths` is describe_maths of its config.
Digest model_key(const Digest& weights_fingerprint, std::string_view maths);

// The start of one request's chain. Requests that differ in tenant or salt share no block.
Digest root_key(const Digest& model, std::string_view tenant, std::string_view salt);

// Appends the keys of the whole blocks of `tokens` that `keys` does not have yet.
void extend_keys(const Digest& root, std::span<const TokenId> tokens, std::vector<Digest>& keys);

// A short form of a name, for indexes that only guide routing.
using BlockHint = uint64_t;

// Each KV group has its own block for the same tokens.
struct BlockName {
  Digest key{};
  int32_t group = 0;

  BlockHint hint() const;
  bool operator==(const BlockName&) const = default;

  struct Hash {
    size_t operator()(const BlockName& name) const { return name.hint(); }
  };
};

// Runs of this many blocks go to one store together, so that a prefix comes back in a few large transfers.
inline constexpr int32_t blocks_per_run = 64;

// A hash of a tenant's name, by which its blocks can be found and dropped.
uint64_t tenant_tag(std::string_view tenant);

// What every tier knows of a block besides its bytes.
struct BlockRecord {
  BlockName name;
  BlockHint parent = 0;  // the block before it in its group; 0 for a sequence's first
  uint64_t anchor = 0;   // the same for all blocks of a run; it chooses their store
  uint64_t tenant = 0;

  bool operator==(const BlockRecord&) const = default;
};

BlockRecord record_of(std::span<const Digest> keys, int32_t block, int32_t group, uint64_t tenant);

}  // namespace troupe
