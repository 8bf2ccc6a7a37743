#pragma once

#include <filesystem>

#include "model/config.hpp"
#include "model/files/checkpoint.hpp"
#include "schema/control.capnp.h"
#include "text/tokenizer_source.hpp"
#include "transport/packet.hpp"

namespace troupe {

// A model's files, opened and checked against each other. No weights are loaded.
struct ModelFolder {
  static Result<ModelFolder> open(const std::filesystem::path& path, const Precision& precision,
                                  const std::filesystem::path& head_folder = {});
  // A child's, checked against the cluster's. Its agent has parsed the tokenizer, so this does not.
  static Result<ModelFolder> open(msg::Launch::Reader launch);

  Digest key() const;

  std::filesystem::path path;
  ModelConfig config;  // its end tokens include the tokenizer's
  TokenizerSource tokenizer;
  Checkpoint checkpoint;
  Packet<msg::ModelIdentity> identity;
};

}  // namespace troupe
