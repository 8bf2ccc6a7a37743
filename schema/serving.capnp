# The life of a request: between its request actor, its router and the workers.
#
# A sequence is one choice of a request on one decode worker, under a random id; a choice that moves gets a new one.
# Workers monitor the request actor and drop its sequences when it ends, for whatever reason.
#
# KV moves in one way, whatever its source:
#   request -> receiver  start (awaitsKv)     receiver -> request  admitted
#   request -> source    see below            source -> request    offered
#   request -> receiver  pull                 receiver -> request  pulled
#   request -> source    release              source -> request    released
#   request -> receiver  keep                 and then the next source, or resume
# A store or a peer offers in answer to `lend`; a decode worker that is being drained, to `yield`; and a prefill
# worker to `start`, once for each chunk, with one release after the last.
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
  generates @1 :Bool;  # otherwise it computes all but the last token, and offers the KV
  tokens @2 :List(Int32);  # the prompt, then what has been generated so far
  promptTokens @3 :Int32;
  tokenLimit @4 :Int32;
  ignoreEos @5 :Bool;
  rootKey @6 :Data;
  sampling @7 :Sampling;
  awaitsKv @8 :Bool;  # reserve its blocks, and compute nothing before `resume`
  tenant @9 :UInt64;  # a hash of the name
  grammar @10 :Data;  # the shape that the reply must have, from text/grammar; empty: any
  offerFrom @11 :Int32;  # for a prefill: the receiver has the KV of this many tokens already
}

struct Offer {
  # KV under a lease. The lease ends at `release`, with its owner, or at a deadline.
  poolIncarnation @0 :UInt64;
  poolAddress @1 :Data;
  tokens @2 :Int32;  # the KV reaches this far into the sequence
  blockTables @3 :List(List(Int32));  # for each KV group, from `firstBlock` on; -1 where a block is not needed
  actor @4 :Text;
  firstBlock @5 :Int32;
  checksums @6 :List(List(UInt64));  # from a store: shaped like `blockTables`
  diskTokens @7 :Int32;  # from a store: how many of the tokens it had to read from disk
  more @8 :Bool;  # from a prefill worker: a longer offer will follow
}

struct Lend {
  # Asks for a run of whole blocks by key. The offer may be for any leading part of it, or for none.
  firstBlock @0 :Int32;
  keys @1 :Data;  # end to end
  requestId @2 :Text;  # for the log
}

struct Deposit {
  # Finished blocks for a store to pull, from a worker or from a store that is being drained. The store pulls those
  # that it lacks, counts the others as used, and says `deposited`; it keeps what it pulled once that is `confirmed`.
  poolIncarnation @0 :UInt64;
  poolAddress @1 :Data;
  actor @2 :Text;
  blocks @3 :List(Block);  # parents before children

  struct Block {
    key @0 :Data;
    group @1 :Int32;
    parent @2 :UInt64;
    anchor @3 :UInt64;
    tenant @4 :UInt64;
    slot @5 :Int32;  # in the sender's pool
  }
}

struct ToWorker {
  # A store is sent these too, all but those about sequences.
  sequence @0 :UInt64;
  union {
    subscribe @1 :Void;  # from a router: send reports from now on, starting with a snapshot
    start @2 :Start;
    pull @3 :Offer;
    keep @4 :Bool;  # whether the bytes pulled since the last `keep` can be trusted
    yield @5 :Void;
    release @6 :Void;
    cancel @7 :Void;
    forgetPool @8 :UInt64;  # from a router: the pool with this incarnation has gone
    resume @9 :Void;
    lend @10 :Lend;
    deposit @11 :Deposit;
    deposited @12 :List(UInt64);  # the blocks that the store still lacks, which the sender may offer again
    confirmed @13 :Bool;  # whether the deposit's lease had held until now
  }
}

struct Token {
  id @0 :Int32;
  logprob @1 :Float32;
  top @2 :List(TokenValue);
  proposal @3 :List(TokenValue);  # only from a pipeline's last stage to its leader
}

struct Generated {
  tokens @0 :List(Token);
  end @1 :End;
  drafted @2 :Int32;  # proposed tokens that the step checked
  accepted @3 :Int32;  # how many of `tokens`, from the first, were among them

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
  fetches @4 :List(Fetch);  # in order, for the worker that computes the prompt; their holders' handles come too

  struct Fetch {
    holder @0 :Text;
    isStore @1 :Bool;
    endBlock @2 :Int32;
  }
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
  # A worker's whole load, and what its cache gained and lost since its previous report. A store reports too: its
  # read rate is its disk's, and a block that changes tier is gained again.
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
  gainedOnDisk @13 :List(UInt64);  # and not in memory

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
