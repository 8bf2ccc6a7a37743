// A fingerprint depends on the bytes of the weight files alone, so it is the same on every machine that holds them.
#pragma once

#include "base/error.hpp"
#include "base/ids.hpp"
#include "model/files/checkpoint.hpp"

namespace troupe {

// Costs nothing for files in the hub cache. Other files are read once, and their sums remembered in the user's cache.
Result<Digest> weights_fingerprint(const Checkpoint& checkpoint);

}  // namespace troupe
