// NCCL's non-blocking communicators, between threads. A call reaches its stream only once its caller has polled it to
// the end, and an exchange happens only once every party's stream has reached it: a send is never buffered.

#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <utility>

#include "tests/gpu/emulation/driver.hpp"
#include "tests/gpu/emulation/exchanges.hpp"

namespace troupe::emulation {
namespace {

enum class Kind : uint8_t { all_reduce, all_gather, transfer };

// One rank's part in an exchange.
struct Part {
  Kind kind = Kind::transfer;
  const void* in = nullptr;
  void* out = nullptr;
  size_t bytes = 0;  // of one rank's
  int peer = 0;      // of a transfer
};

struct Party {
  Part part;
  Mark mark;
  bool arrived = false;
};

struct Meeting {
  std::vector<std::optional<Party>> parties;  // by rank; of a transfer, the sender and the receiver
  bool held = false;
};

struct Member {
  bool joined = false;
  bool gone = false;
};

// Collectives are on the channel {-1, -1}, and transfers on {from, to}.
using Channel = std::pair<int, int>;

struct Group {
  std::vector<Member> members;
  std::map<std::pair<Channel, size_t>, uint64_t> posted;  // by each party
  std::map<std::pair<Channel, uint64_t>, Meeting> meetings;
  bool aborted = false;
};

std::map<uint64_t, std::shared_ptr<Group>> groups;  // by id
int64_t memory_calls_during_exchanges = 0;

}  // namespace

void note_memory_call() {
  for (const auto& [id, group] : groups) {
    const auto is_open = [](const auto& entry) { return !entry.second.held; };
    if (!group->aborted && std::ranges::any_of(group->meetings, is_open)) ++memory_calls_during_exchanges;
  }
}

int64_t take_memory_calls_during_exchanges() {
  const Turn turn;
  return std::exchange(memory_calls_during_exchanges, 0);
}

}  // namespace troupe::emulation

using namespace troupe::emulation;

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name): NCCL's names

struct ncclComm {
  std::shared_ptr<Group> group;
  int rank = 0;
  int gpu = 0;
  bool joining = true;
  std::optional<Part> part;  // of the call in progress
  Stream* stream = nullptr;
  int polls_left = 0;

  int size() const { return static_cast<int>(group->members.size()); }
};

namespace {

ncclResult_t refuse(const char* flaw) {
  fault(cudaSuccess, troupe::concat("NCCL is given ", flaw));
  return ncclInvalidUsage;
}

void hold(Meeting& meeting) {
  meeting.held = true;
  driver().memory.open();
  const Party& first = *meeting.parties[0];
  const size_t bytes = first.part.bytes;
  for (const auto& party : meeting.parties) {
    if (party->part.kind == first.part.kind && party->part.bytes == bytes) continue;
    for (const auto& victim : meeting.parties) fail(victim->mark.stream->gpu, "ranks disagree about an exchange");
    return;
  }
  std::vector<char> result;
  for (const auto& party : meeting.parties) {
    const auto* in = static_cast<const char*>(party->part.in);
    if (in == nullptr) continue;
    if (first.part.kind != Kind::all_reduce || result.empty()) {
      result.insert(result.end(), in, in + bytes);
      continue;
    }
    for (size_t i = 0; i < bytes / sizeof(float); ++i) {
      reinterpret_cast<float*>(result.data())[i] += reinterpret_cast<const float*>(in)[i];
    }
  }
  for (const auto& party : meeting.parties) {
    if (party->part.out != nullptr) std::ranges::copy(result, static_cast<char*>(party->part.out));
  }
}

bool try_to_hold(Meeting& meeting, bool pulls) {
  for (const auto& party : meeting.parties) {
    if (pulls && party && !party->arrived) advance(party->mark, true);
  }
  const bool complete = std::ranges::all_of(meeting.parties, [](const auto& party) { return party && party->arrived; });
  if (complete && !meeting.held && !driver().network_broken) hold(meeting);
  return meeting.held;
}

// Exchanges pair up in the order in which they reach streams, which for a graph is at each launch.
void post(const std::shared_ptr<Group>& group, int rank, const Part& part, Stream& stream) {
  if (group->members[rank].gone) fail(stream.gpu, "a graph outlived its communicator");
  const bool transfers = part.kind == Kind::transfer;
  const bool sends = part.in != nullptr;
  const Channel channel = !transfers ? Channel{-1, -1} : sends ? Channel{rank, part.peer} : Channel{part.peer, rank};
  const size_t seat = !transfers ? rank : sends ? 0 : 1;
  Meeting* meeting = &group->meetings[{channel, group->posted[{channel, seat}]++}];
  meeting->parties.resize(transfers ? 2 : group->members.size());
  meeting->parties[seat] = Party{part, {&stream, stream.end().position + 1}};
  stream.queue.emplace_back([=](bool pulls) {
    const bool gone = group->members[rank].gone;
    meeting->parties[seat]->arrived = !gone;
    return gone || try_to_hold(*meeting, pulls);
  });
}

ncclResult_t begin(ncclComm& comm) {
  comm.polls_left = 2;
  return ncclInProgress;
}

ncclResult_t add(ncclComm* comm, const Part& part, Stream* stream) {
  const Turn turn;
  if (comm->joining || comm->polls_left > 0) return refuse("a call while another is in progress");
  if (part.peer < 0 || part.peer >= comm->size()) return refuse("a peer outside the group");
  const size_t out_bytes = part.bytes * (part.kind == Kind::all_gather ? comm->size() : 1);
  if ((part.in != nullptr && driver().memory.owner(part.in, part.bytes) != comm->gpu) ||
      (part.out != nullptr && driver().memory.owner(part.out, out_bytes) != comm->gpu)) {
    return refuse("a buffer outside its GPU's memory");
  }
  comm->part = part;
  comm->stream = stream;
  return begin(*comm);
}

ncclResult_t state_of(ncclComm& comm) {
  if (driver().network_broken) return ncclSystemError;
  if (comm.group->aborted && driver().machine.peers_notice_aborts) return ncclRemoteError;
  if (comm.joining && !std::ranges::all_of(comm.group->members, &Member::joined)) return ncclInProgress;
  comm.joining = false;
  comm.polls_left = std::max(0, comm.polls_left - 1);
  if (comm.polls_left > 0) return ncclInProgress;
  if (!comm.part) return ncclSuccess;
  const Command command = [group = comm.group, rank = comm.rank, part = *std::exchange(comm.part, {})](Stream& stream) {
    post(group, rank, part, stream);
  };
  const bool queued = failure_of(comm.gpu) == cudaSuccess && submit(comm.stream, command) == cudaSuccess;
  return queued ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t leave(ncclComm* comm, bool aborts) {
  const Turn turn;
  if (!aborts) wait_for_gpu(comm->gpu);
  comm->group->members[comm->rank].gone = true;
  comm->group->aborted |= aborts;
  --driver().activity.live_objects;
  delete comm;
  return ncclSuccess;
}

size_t bytes_of(size_t count, ncclDataType_t type) {
  TROUPE_ASSERT(type == ncclUint8 || type == ncclFloat32);
  return count * (type == ncclUint8 ? 1 : sizeof(float));
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "a remote process exited" : "an emulated error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  return "";
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Turn turn;
  const uint64_t number = groups.size();
  groups[number] = std::make_shared<Group>();
  *id = {};
  std::memcpy(id->internal, &number, sizeof(number));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  const Turn turn;
  TROUPE_ASSERT(config->blocking == 0);
  uint64_t number = 0;
  std::memcpy(&number, id.internal, sizeof(number));
  const std::shared_ptr<Group>& group = groups.at(number);
  if (group->members.empty()) group->members.resize(size);
  if (std::ssize(group->members) != size || std::exchange(group->members.at(rank).joined, true)) {
    return refuse("ranks that do not make up a group");
  }
  ++driver().activity.live_objects;
  *comm = new ncclComm{.group = group, .rank = rank, .gpu = current_gpu};
  return begin(**comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const Turn turn;
  *state = state_of(*comm);
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const Turn turn;
  return begin(*comm);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return leave(comm, false);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return leave(comm, true);
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type, ncclRedOp_t operation,
                           ncclComm_t comm, cudaStream_t stream) {
  TROUPE_ASSERT(type == ncclFloat32 && operation == ncclSum);
  return add(comm, {Kind::all_reduce, in, out, bytes_of(count, type)}, stream);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return add(comm, {Kind::all_gather, in, out, bytes_of(count, type)}, stream);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add(comm, {Kind::transfer, in, nullptr, bytes_of(count, type), peer}, stream);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return add(comm, {Kind::transfer, nullptr, out, bytes_of(count, type), peer}, stream);
}

// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
