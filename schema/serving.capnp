# The life of a request: between its request actor, its router and the workers.
#
# A sequence is one choice of a request on one decode worker, under a random id; a choice that moves gets a new one.
# Workers monitor the request actor and drop its sequences when it ends, for whatever reason.
#
# A hand-off, from a prefill worker or from a decode worker that is being drained:
#   request -> receiver  start (receive)      receiver -> request  admitted
#   request -> source    start (prefill)      source -> request    offered    (or earlier, in answer to yield)
#   request -> receiver  pull                 receiver -> request  pulled
#   request -> source    release              source -> request    released
#   request -> receiver  resume               receiver -> request  generated...
@0xedb7002349a298d0;
$import "/capnp/c++.capnp".namespace("troupe::msg");

using Common = import "common.capnp";
using Inspection = import "inspection.capnp";

struct Sampling {
  temperature @0 :Float32;
  topP @1 :Float32;
  topK @2 :Int32;
  minP @3 :Float32;
  presencePenalty @4 :Float32;
  frequencyPenalty @5 :Float32;
  repetitionPenalty @6 :Float32;
  logitBias @7 :List(TokenValue);
  seed @8 :UInt64;
  topLogprobs @9 :Int32 = -1;  # -1: no log-probabilities
}

struct TokenValue {
  token @0 :Int32;
  value @1 :Float32;
}

struct Start {
  # Enough to rebuild a sequence anywhere, with the same outcome.
  requestId @0 :Text;
  mode @1 :Mode;
  tokens @2 :List(Int32);  # the prompt, then what has been generated so far
  promptTokens @3 :Int32;
  tokenLimit @4 :Int32;
  ignoreEos @5 :Bool;
  rootKey @6 :Data;
  sampling @7 :Sampling;

  enum Mode {
    generate @0;
    receive @1;
    prefill @2;
  }
}

struct Offer {
  # KV under a lease. The lease ends at `release`, with its owner, or at a deadline.
  poolIncarnation @0 :UInt64;
  poolAddress @1 :Data;
  tokens @2 :Int32;
  blockTables @3 :List(List(Int32));  # one for each KV group; -1 where a block is no longer needed
  actor @4 :Text;
}

struct ToWorker {
  sequence @0 :UInt64;
  union {
    subscribe @1 :Void;  # from a router: send reports from now on, starting with a snapshot
    start @2 :Start;
    pull @3 :Offer;
    resume @4 :Bool;  # whether the pulled bytes can be trusted
    yield @5 :Void;
    release @6 :Void;
    cancel @7 :Void;
    forgetPool @8 :UInt64;  # from a router: the pool with this incarnation has gone
  }
}

struct Token {
  id @0 :Int32;
  logprob @1 :Float32;
  top @2 :List(TokenValue);
}

struct Generated {
  tokens @0 :List(Token);
  end @1 :End;

  enum End {
    none @0;
    endToken @1;
    length @2;
  }
}

struct ToRequest {
  sequence @0 :UInt64;
  union {
    refused @1 :Common.Error;  # from the router or a worker
    evacuate @2 :Void;  # from the router: this sequence's worker no longer decodes, and another does
    admitted @3 :Int32;  # tokens found in the cache
    offered @4 :Offer;
    pulled @5 :Bool;  # whether every byte arrived
    released @6 :Bool;  # whether the lease had held until now
    generated @7 :Generated;
  }
}

struct Placed {
  # From a router to its request actor, in the same process, beside the two workers' handles.
  sequence @0 :UInt64;
  decode @1 :Text;
  prefill @2 :Text;  # empty when the decode worker computes the prompt
  contextTokens @3 :Int32;
}

struct Place {
  sequence @0 :UInt64;
  urgency @1 :Urgency;
  keys @2 :Data;  # of the whole blocks before the last token, end to end
  tokens @3 :Int32;
  replyTokens @4 :Int32;  # at most
  promptHash @5 :UInt64;
  session @6 :UInt64;  # a hash of the tenant and the affinity key; 0 for none
  hasSource @7 :Bool;  # the KV is on offer already, so no prefill worker is wanted

  enum Urgency {
    fresh @0;
    sibling @1;
    resumed @2;
  }
}

struct Report {
  # A worker's whole load, and what its cache gained and lost since its previous report.
  pool @0 :Common.Pool;
  draining @1 :Bool;
  poolIncarnation @2 :UInt64;
  maxBatch @3 :Int32;
  contextTokens @4 :Int32;
  freeTokens @5 :Int32;
  shortOfBlocks @6 :Bool;
  rates @7 :Common.Rates;
  sequences @8 :List(Sequence);

  number @9 :UInt64;  # a router that sees a gap subscribes again
  snapshot @10 :Bool;  # `gained` is the whole cache
  gained @11 :List(UInt64);
  lost @12 :List(UInt64);

  struct Sequence {
    id @0 :UInt64;
    tokens @1 :Int32;
    toCompute @2 :Int32;
    generates @3 :Bool;
    waiting @4 :Bool;
  }
}

struct ToRouter {
  union {
    report @0 :Report;
    place @1 :Place;
    finished @2 :UInt64;  # a sequence that no longer needs its place
    trace @3 :Inspection.Trace;  # replaces the request's earlier one
  }
}
