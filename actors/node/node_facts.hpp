#pragma once

#include <ctime>
#include <filesystem>
#include <string>

#include "actors/node/machine.hpp"
#include "cluster/config.hpp"
#include "model/config.hpp"
#include "schema/control.capnp.h"
#include "transport/packet.hpp"

namespace troupe {

// Everything about a node that is fixed when its agent starts.
struct NodeFacts {
  // Fills in what a child needs of these. The launch already has its spec.
  void tell_child(msg::Launch::Builder launch) const;

  std::string name;
  bool is_first = false;
  ClusterConfig config;
  std::filesystem::path config_file;
  std::string config_text;
  std::filesystem::path model_folder;
  std::filesystem::path draft_head_folder;  // empty for none
  ModelConfig model;
  Packet<msg::ModelIdentity> identity;
  Machine machine;
  std::time_t start_time = std::time(nullptr);
  Address address;  // as bound
};

}  // namespace troupe
