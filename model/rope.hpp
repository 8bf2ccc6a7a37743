#pragma once

#include "device/device.hpp"
#include "model/config.hpp"

namespace troupe {

// Frequencies are rounded to f32 at the steps where transformers rounds them, since a position multiplies any error.
Rotation rope_rotation(const RopeConfig& rope, int32_t head_dim);

// The value of StreamShape::spread_heads, which decides what stored keys mean.
bool spreads_heads(const ModelConfig& config);

}  // namespace troupe
