# What actors tell an operator. The admin API turns these into JSON field by field, in snake_case.
@0xf9e6e665c3553a39;
$import "/capnp/c++.capnp".namespace("troupe::msg");

using Common = import "common.capnp";

struct Trace {
  # Workers are those of the request's first choice; counts are summed over its choices.
  id @0 :Text;
  router @1 :Text;
  tenant @2 :Text;
  state @3 :State;
  prefill @4 :Text;
  decode @5 :Text;  # the current or last one
  promptTokens @6 :Int64;
  cachedTokens @7 :Int64;  # also where the prompt left the cache
  pulledTokens @8 :Int64;  # prompt tokens that decode received over UCX
  recomputedTokens @9 :Int64;  # computed again after a failed transfer
  completionTokens @10 :Int64;
  failovers @11 :Int32;
  moves @12 :Int32;
  error @13 :Text;
  events @14 :List(Event);
  reusedTokens @15 :Reuse;
  divergence @16 :Divergence;  # absent unless the prompt is not its conversation's last turn, continued
  draftedTokens @17 :Int64;  # proposed, and checked by the model
  acceptedTokens @18 :Int64;
  firstTokenMs @19 :Float64;  # 0 until there is one

  struct Reuse {
    # Where the cached tokens were found.
    worker @0 :Int64;
    peer @1 :Int64;
    memory @2 :Int64;
    disk @3 :Int64;
  }

  struct Divergence {
    previousRequest @0 :Text;
    token @1 :Int64;  # the first that differs from that request's prompt and reply
    message @2 :Int32;  # the index in `messages` of the one that holds it; -1 before the first, or without messages
    role @3 :Text;
    lostTokens @4 :Int64;  # of the previous turn, from there on
  }

  enum State {
    live @0;
    completed @1;
    cancelled @2;
    failed @3;
  }

  struct Event {
    atMs @0 :Float64;
    what @1 :Text;
    actor @2 :Text;
    tokens @3 :Int64;
  }
}

struct Worker {
  requests @0 :Int32;
  blocks @1 :Blocks;
  ranks @2 :List(Int32);
  device @3 :Text;
  threads @4 :Int32;
  cores @5 :List(Int32);
  blockTokens @6 :Int32;
  blockBytes @7 :UInt64;
  contextTokens @8 :Int32;
  maxBatch @9 :Int32;
  chunkTokens @10 :Int32;
  rates @11 :Common.Rates;
  totals @12 :Totals;
  sequences @13 :List(Sequence);
  peers @14 :List(Peer);
  routers @15 :Int32;
  blocksToDeposit @16 :Int32;
  drafts @17 :Drafts;  # absent without a draft pool

  struct Drafts {
    drafters @0 :List(Text);  # those that it is connected to
    draftedTokens @1 :UInt64;  # proposed, and checked by the model
    acceptedTokens @2 :UInt64;
    acceptance @3 :Float64;
    tokensPerStep @4 :Float64;  # of one request
    waitedSeconds @5 :Float64;
    lateWaits @6 :UInt64;  # that ended with no proposal
    warning @7 :Text;
  }

  struct Blocks {
    total @0 :Int32;
    free @1 :Int32;
    cached @2 :Int32;
    pinned @3 :Int32;
  }

  struct Totals {
    steps @0 :UInt64;
    computedTokens @1 :UInt64;
    generatedTokens @2 :UInt64;
    preemptions @3 :UInt64;
    failedPulls @4 :UInt64;
    expiredLeases @5 :UInt64;
    depositedBlocks @6 :UInt64;
    lentBlocks @7 :UInt64;
    evictedBlocks @8 :UInt64;
    undepositedBlocks @9 :UInt64;  # evicted before their turn, or given up because their store took none
    promptSeconds @10 :Float64;
    decodeSeconds @11 :Float64;
    streamSeconds @12 :Float64;  # of every step, once for each stream that lived through it
    stalledSeconds @13 :Float64;  # the part of those that went to prompts
    roomSeconds @14 :Float64;  # of every step, times the share of the batch or of the KV that streams held
    pulls @15 :UInt64;  # that brought KV here
    pulledBytes @16 :UInt64;
    pullSeconds @17 :Float64;
  }

  struct Sequence {
    request @0 :Text;
    phase @1 :Common.Phase;
    tokens @2 :Int32;
    toCompute @3 :Int32;
  }

  struct Peer {
    # A worker that this one has pulled from.
    actor @0 :Text;
    transport @1 :Text;
    pulledBytes @2 :UInt64;
  }
}

struct Rank {
  # Of a replica, other than its first.
  rank @0 :Int32;
  stage @1 :Int32;
  device @2 :Text;
  threads @3 :Int32;
  cores @4 :List(Int32);
  steps @5 :UInt64;
}

struct Histogram {
  bounds @0 :List(Float64);  # the most that each bucket takes; one more bucket takes the rest
  counts @1 :List(UInt64);
  sum @2 :Float64;
}

struct Measures {
  # Of a router's requests since it started. Times are seconds from when the prompt had been tokenised.
  firstToken @0 :Histogram;
  betweenTokens @1 :Histogram;  # a step that accepts drafts counts once
  queued @2 :Histogram;  # until a worker admitted it
  prefill @3 :Histogram;  # from then to the first token
  decode @4 :Histogram;  # this and the next four are of completed requests
  perToken @5 :Histogram;
  whole @6 :Histogram;
  promptTokens @7 :Histogram;
  replyTokens @8 :Histogram;
  generatedTokens @9 :UInt64;
  finishes @10 :List(Count);  # of choices, by reason
  replies @11 :List(Count);  # by HTTP status

  struct Count {
    name @0 :Text;
    count @1 :UInt64;
  }
}

struct Router {
  requests @0 :Int32;
  queued @1 :Int32;
  healthy @2 :Bool;
  contextTokens @3 :Int32;
  totals @4 :Totals;
  peers @5 :List(Peer);
  tenants @6 :List(Tenant);
  recentRequests @7 :List(Text);  # the live ones, then the last few that ended
  measures @8 :Measures;  # if the query asked for them
  waitingRequests @9 :Int32;  # those of `requests` that have had no worker yet; `queued` counts each choice

  struct Totals {
    completed @0 :UInt64;
    cancelled @1 :UInt64;
    failed @2 :UInt64;
    failovers @3 :UInt64;
    moves @4 :UInt64;
    recomputedTokens @5 :UInt64;
    promptTokens @6 :UInt64;
    reusedTokens @7 :Trace.Reuse;
    firstTokens @8 :UInt64;
    firstTokenSeconds @9 :Float64;  # summed over those
  }

  struct Peer {
    # A worker as this router sees it.
    actor @0 :Text;
    pool @1 :Common.Pool;
    draining @2 :Bool;
    sequences @3 :Int32;
    tokensInFlight @4 :Int64;
    backlogSeconds @5 :Float64;
    cachedBlocks @6 :UInt64;
  }

  struct Tenant {
    name @0 :Text;
    requests @1 :UInt64;
    inputTokens @2 :UInt64;
    cachedTokens @3 :UInt64;
    outputTokens @4 :UInt64;
  }
}

struct Store {
  blocks @0 :Worker.Blocks;  # of the memory tier
  blockBytes @1 :UInt64;
  storedBlocks @2 :UInt64;  # in either tier
  memory @3 :Tier;
  disk @4 :Tier;
  folder @5 :Text;
  directIo @6 :Bool;
  ioUring @7 :Bool;
  unwrittenBlocks @8 :UInt64;
  totals @9 :Totals;
  peers @10 :List(Worker.Peer);

  struct Tier {
    budgetBytes @0 :UInt64;
    usedBytes @1 :UInt64;
    blocks @2 :UInt64;
    hitBlocks @3 :UInt64;
    evictedBlocks @4 :UInt64;
  }

  struct Totals {
    receivedBlocks @0 :UInt64;
    handedOverBlocks @1 :UInt64;
    missedBlocks @2 :UInt64;
    expiredBlocks @3 :UInt64;
    failedPulls @4 :UInt64;
    readErrors @5 :UInt64;
    writeErrors @6 :UInt64;
    damagedRecords @7 :UInt64;
  }
}

struct Drafter {
  method @0 :Text;
  model @1 :Text;
  device @2 :Text;
  threads @3 :Int32;
  requests @4 :Int32;
  workers @5 :Int32;
  blocks @6 :Worker.Blocks;  # of a model's KV
  rememberedBytes @7 :UInt64;  # of earlier replies
  budgetBytes @8 :UInt64;
  draftedTokens @9 :UInt64;  # that workers checked for its sequences
  acceptedTokens @10 :UInt64;
  acceptance @11 :Float64;
}

struct Cleared {
  blocks @0 :UInt64;
}

struct FabricProbe {
  # `troupe doctor --fabric`: a short-lived process on each node lends a pool of patterned blocks, and pulls another's.
  poolIncarnation @0 :UInt64;
  poolAddress @1 :Data;

  machine @2 :Text;
  rankAddress @3 :Data;  # where it waits for an all-reduce
  ncclId @4 :Data;  # this and the next two only with a GPU
  gpuPoolIncarnation @5 :UInt64;
  gpuPoolAddress @6 :Data;
  gpuNote @7 :Text;  # why its GPU cannot be used
}

struct FabricResult {
  transport @0 :Text;
  bytes @1 :UInt64;
  bytesPerSecond @2 :Float64;
  allReduce @3 :Text;  # over what one was verified
  gpuTransfer @4 :Text;  # empty unless both nodes have GPUs
}

struct Node {
  address @0 :Text;
  tls @1 :Bool;
  cores @2 :List(Int32);
  memoryBytes @3 :UInt64;
  promisedBytes @4 :UInt64;  # to workers' weights and KV
  children @5 :List(Text);
  modelFolder @6 :Text;
  startTime @7 :Int64;  # of the agent, in Unix time
}

struct Log {
  text @0 :Text;  # whole lines
  cursor @1 :UInt64;  # where the next query should start
}

struct Query {
  id @0 :UInt64;
  actor @1 :Text;
  union {
    inspect @2 :Void;
    trace @3 :Text;
    logTail @4 :UInt32;  # this many lines; the actor's agent answers, so the actor may be dead
    logSince @5 :UInt64;
    clearCache @6 :Text;  # one tenant's blocks; everyone's if empty
    lendProbe @7 :Void;
    pullProbe @8 :FabricProbe;
  }
  withMeasures @9 :Bool;  # for `inspect` of a router
}

struct Answer {
  id @0 :UInt64;
  union {
    error @1 :Common.Error;
    worker @2 :Worker;
    router @3 :Router;
    node @4 :Node;
    trace @5 :Trace;
    log @6 :Log;
    store @7 :Store;
    cleared @8 :Cleared;
    probe @9 :FabricProbe;
    fabric @10 :FabricResult;
    rank @11 :Rank;
    drafter @12 :Drafter;
  }
}
