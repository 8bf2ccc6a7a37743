#include "tools/cli/doctor/doctor.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cluster/spelling.hpp"
#include "tools/cli/admin/admin_client.hpp"
#include "tools/cli/admin/answer.hpp"
#include "tools/cli/admin/cluster_file.hpp"
#include "tools/cli/admin/layout.hpp"
#include "tools/cli/admin/operations.hpp"
#include "tools/cli/doctor/checks.hpp"
#include "tools/cli/options.hpp"
#include "transport/ucx/settings.hpp"

namespace troupe::cli {
namespace {

constexpr std::array verdict_names{"ok", "warning", "problem"};
constexpr Duration status_timeout = std::chrono::seconds(3);

const char* name_of(Verdict verdict) {
  return verdict_names.at(static_cast<size_t>(verdict));
}

Result<NodeShare> share_of(const ClusterConfig& config, const std::optional<std::string>& node) {
  std::vector<std::string_view> names(config.nodes.size());
  std::ranges::transform(config.nodes, names.begin(), [](const NodeConfig& one) { return std::string_view(one.name); });
  return NodeShare(config, node ? TROUPE_TRY(of_option("--name", choose(*node, names))) : 0);
}

Result<Json> ask_status(const ClusterConfig& config, Duration timeout) {
  return TROUPE_TRY(AdminClient::open(config, timeout)).get("/v1/status");
}

// Files that leave their ports to the defaults share a state folder too. `apply` changes neither of these two.
bool is_another_cluster(const Json& status, const ClusterConfig& config) {
  const auto nodes = list_in(status, "nodes");
  const auto is_first = [&](const Json& node) { return text_in(node, "name") == config.nodes.front().name; };
  return text_in(status, "model") != config.model || std::ranges::none_of(nodes, is_first);
}

std::vector<Finding> check_machine(NodeShare& share, bool has_file, const Result<Json>& status) {
  if (const auto here = ucx::find_interface(share.node.address.host); !here) {
    // A running cluster's fabric may be checked from any machine.
    return {{"node", status ? Verdict::warning : Verdict::problem,
             concat("this machine is not node ", share.node.name, ", and was not checked: ", here.error().message),
             "give its name with --name, or correct the node's `address`"}};
  }
  const Machine machine = Machine::probe();
  const Finding gpus = check_gpus(share, list_gpus());
  // UCX's warnings would go to standard output.
  spdlog::set_level(spdlog::level::off);
  const Result<UcxSurvey> ucx = survey_ucx(share.node.address.host);
  std::vector<Finding> findings{check_cpu(share, machine),
                                check_memory(share, machine),
                                gpus,
                                check_ucx(share, ucx),
                                check_locked_memory(ucx && ucx->has_rdma),
                                check_open_files(share)};

  std::optional<Address> served;
  if (status) {
    const auto address = parse_address(text_in(*status, "listen"));
    served = address ? *address : share.config.listen;
  }
  std::ranges::move(check_ports(share, served), std::back_inserter(findings));
  findings.push_back(check_state_folder(share));
  findings.push_back(check_disk_access(share));
  findings.push_back(check_model(has_file ? std::optional(share.config.model_location) : std::nullopt));
  std::ranges::move(check_named_files(share), std::back_inserter(findings));
  return findings;
}

std::string findings_view(const std::vector<Finding>& findings) {
  std::vector<Row> rows;
  for (const Finding& finding : findings) {
    rows.push_back({name_of(finding.verdict), finding.name, finding.detail});
    if (!finding.remedy.empty()) rows.push_back({"", "", "-> " + finding.remedy});
  }
  return aligned(rows);
}

Json findings_json(const std::vector<Finding>& findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"name", finding.name},
                    {"status", name_of(finding.verdict)},
                    {"detail", finding.detail},
                    {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}});
  }
  return list;
}

Status outcome_of(const std::vector<Finding>& findings, const Status& fabric) {
  std::string problems;
  for (const Finding& finding : findings) {
    if (finding.verdict == Verdict::problem) problems += (problems.empty() ? "" : ", ") + finding.name;
  }
  if (problems.empty()) return fabric;
  return unavailable("this machine has problems: ", problems, fabric ? "" : "; " + fabric.error().message);
}

}  // namespace

Status run_doctor(const std::string& file, const DoctorArguments& given) {
  const Duration timeout = TROUPE_TRY(read_time("--timeout", given.timeout));
  Result<ClusterConfig> config = find_cluster(file);
  const bool has_file = static_cast<bool>(config);
  if (!config && config.error().kind == ErrorKind::not_found && file.empty() && !given.fabric_only) {
    // Only `model` has no default. This one is a folder with no config, so nothing is calculated from it.
    config = parse_cluster_config("model: /", default_cluster_file);
  }
  if (!config) return config.error();
  const Invocation call{*config, given.json, timeout, std::cout, std::cerr};
  if (given.fabric_only) return check_fabric(call);

  NodeShare share = TROUPE_TRY(share_of(*config, given.node));
  bool is_locked = agent_is_running(*config);
  Result<Json> status = ask_status(*config, is_locked ? timeout : std::min(timeout, status_timeout));
  if (status && has_file && is_another_cluster(*status, *config)) {
    status = unavailable("another cluster runs at ", to_string(config->admin), ", with ",
                         for_terminal(text_in(*status, "model")));
    is_locked = false;
  }
  share.is_running = share.is_first ? is_locked || status : agent_is_running(*config, share.node.name);
  const std::vector<Finding> findings = check_machine(share, has_file, status);
  if (!given.json) {
    const std::string source = !has_file      ? "the defaults, as there is no cluster.yaml here"
                               : file.empty() ? default_cluster_file
                                              : file;
    std::cout << for_terminal(concat("This machine as node ", share.node.name, " of ", source)) << "\n\n"
              << findings_view(findings) << '\n'
              << std::flush;
  }

  Json pairs;
  Status fabric;
  if (status) {
    pairs = Json::array();
    fabric = probe_fabric(call, pairs);
  } else if (is_locked) {
    fabric = status.error().within("a cluster holds state_dir, but its fabric could not be checked");
  } else if (!given.json) {
    std::cout << "The fabric was not checked: " << status.error().message << '\n';
  }
  if (given.json)
    std::cout << json_line({{"node", share.node.name}, {"checks", findings_json(findings)}, {"fabric", pairs}});
  std::cout.flush();
  return outcome_of(findings, fabric);
}

}  // namespace troupe::cli
