# Keeping the cluster as it should be. Control is a tree: the controller dials every node agent, and each agent's
# children dial it. Orders and reports always carry the whole state, so a lost one is made good by the next.
@0xbe51a6fb38060080;
$import "/capnp/c++.capnp".namespace("troupe::msg");

using Common = import "common.capnp";
using Inspection = import "inspection.capnp";

struct ActorSpec {
  id @0 :Text;
  pool @1 :Common.Pool;
  node @2 :Text;
  goal @3 :Goal;
  stale @4 :Bool;  # its settings are no longer the file's, so it is to be replaced
  onTrial @5 :Bool;  # added to a running cluster, and not ready yet

  device @6 :Device;
  threads @7 :Int32;  # 0: an even share
  cpus @8 :List(Int32);
  kvCacheBytes @9 :UInt64;  # 0: the default
  maxBatch @10 :Int32;
  chunkTokens @11 :Int32;

  memoryBytes @12 :UInt64;  # of a store or a suffix drafter
  diskBytes @13 :UInt64;  # 0: no disk tier
  maxAgeMs @14 :UInt64;  # 0: no limit

  gpus @15 :List(Int32);
  tensorParallel @16 :Int32 = 1;
  pipelineParallel @17 :Int32 = 1;
  expertParallel @18 :Int32 = 1;
  furtherNodes @19 :List(Text);  # of a replica that spans several
  rank @20 :Int32;  # in orders, each rank is an actor of its own
  followers @21 :List(Member);  # in orders to a leader: the other ranks, once they are all up
  draftModel @22 :Text;  # of a drafter: a hub id or a folder; empty if it matches suffixes

  enum Goal {
    serve @0;
    drain @1;
    retire @2;  # drain, then stop
  }

  enum Device {
    automatic @0;
    cpu @1;
    cuda @2;
  }
}

struct ModelIdentity {
  # The first node's. A process whose own differs refuses to start.
  weights @0 :Data;
  maths @1 :Text;
  tokenizer @2 :Data;
  endTokens @3 :List(Int32);
}

struct Member {
  id @0 :Text;
  address @1 :Common.Address;
}

struct RouterOrders {
  workers @0 :List(Member);  # stores too
  whole @1 :Bool;  # every pool has come up at least once
  disaggregate @2 :Disaggregate;
  policy @3 :Policy;
  maxQueue @4 :Int32;
  maxWaitMs @5 :UInt64;  # 0: no limit
  apiKeys @6 :List(ApiKey);

  enum Disaggregate {
    automatic @0;
    always @1;
    never @2;
  }

  enum Policy {
    cost @0;
    roundRobin @1;
    leastRequests @2;
  }

  struct ApiKey {
    tenant @0 :Text;
    sha256 @1 :Data;
  }
}

struct DraftOrders {
  enabled @0 :Bool;
  tokens @1 :Int32;  # 0: chosen for each request
  drafters @2 :List(Member);  # those that take sequences
}

struct Orders {
  protocol @0 :UInt32;
  node @1 :Text;
  identity @2 :ModelIdentity;
  actors @3 :List(ActorSpec);  # this node's; the agent stops any other
  routers @4 :RouterOrders;
  configText @5 :Data;  # for the first node alone, which may start the others
  stores @6 :List(Member);  # those that take deposits
  drafts @7 :DraftOrders;
}

struct Assignment {
  # What a child should be now.
  pool @0 :Common.Pool;
  draining @1 :Bool;
  threads @2 :Int32;
  cores @3 :List(Int32);
  routers @4 :RouterOrders;
  stores @5 :List(Member);  # for workers and stores
  stopping @6 :Bool;  # the node is stopping, so a draining store flushes to disk but hands nothing over
  retiring @7 :Bool;  # it will not be back, so a store that has handed everything over removes its files
  drafts @8 :DraftOrders;  # for workers
}

struct Launch {
  # Read by a new child from a file that it inherits.
  spec @0 :ActorSpec;
  assignment @1 :Assignment;
  agent @2 :Common.Address;
  agentPid @3 :Int32;
  tlsFolder @4 :Text;
  stateDir @5 :Text;
  logFile @6 :Text;
  modelName @7 :Text;
  modelFolder @8 :Text;
  identity @9 :ModelIdentity;
  configPath @10 :Text;  # for the controller
  configText @11 :Data;
  chatTemplate @12 :Text;  # for routers, as are the next three; empty: the model's own
  toolFormat @13 :Text;
  reasoningFormat @14 :Text;
  corsOrigins @15 :List(Text);
  quantize @16 :Quantize;
  kvType @17 :KvType;
  gpu @18 :Int32 = -1;  # -1: the CPU
  draftHeadFolder @19 :Text;  # empty: no head
  jsonLogs @20 :Bool;
  listen @21 :Common.Address;  # for the controller: as it was bound
  endTokens @22 :List(Int32);  # of this node's copy of the model

  enum Quantize {
    none @0;
    int8 @1;
    int4 @2;
  }

  enum KvType {
    bf16 @0;
    int8 @1;
  }
}

struct ChildStatus {
  id @0 :Text;
  pid @1 :Int32;
  port @2 :UInt16;
  pool @3 :Common.Pool;
  draining @4 :Bool;
  settled @5 :Bool;  # no work is left that its pool and `draining` rule out
  routed @6 :Bool;  # a worker or store that some router knows, or a router that can serve
  retiring @7 :Bool;  # of the assignment that `settled` answers, as `pool` and `draining` are
}

struct NodeReport {
  protocol @0 :UInt32;
  node @1 :Text;
  pid @2 :Int32;
  actors @3 :List(Actor);

  struct Actor {
    status @0 :ChildStatus;  # only `id` and `pid` unless it is up
    life @1 :Life;
    restarts @2 :Int32;
    error @3 :Text;  # why it is down
  }

  enum Life {
    starting @0;
    up @1;
    down @2;
    failed @3;  # its last start did not get as far as being up
  }
}

struct ToAgent {
  union {
    orders @0 :Orders;  # from the controller
    stop @1 :Void;
    query @2 :Inspection.Query;
    status @3 :ChildStatus;  # from a child
    answer @4 :Inspection.Answer;
  }
}

struct ToChild {
  union {
    assignment @0 :Assignment;
    query @1 :Inspection.Query;
  }
}

struct ToController {
  union {
    report @0 :NodeReport;
    answer @1 :Inspection.Answer;
    down @2 :Void;  # `troupe up` was told to stop
  }
}

struct DesiredState {
  # On disk, as desired_state in the state folder, so that a restarted controller carries on.
  const currentVersion :UInt32 = 2;  # version 1 had no draft pool

  version @0 :UInt32;
  bootText @1 :Data;  # the file that the first node's agent was started with
  configPath @2 :Text;
  configText @3 :Data;  # the file last applied
  replicas @4 :List(Int32);  # by pool
  actors @5 :List(ActorSpec);
  nextSerials @6 :List(Int32);  # by pool, so that no id is used twice
  whole @7 :Bool;
}
