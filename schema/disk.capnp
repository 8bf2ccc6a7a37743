# A store's segment files. These structs hold no pointers, so each has a fixed size; docs/disk-format.md places them.
@0xfb5422225b2b55e6;
$import "/capnp/c++.capnp".namespace("troupe::msg");

struct SegmentHeader {
  const currentVersion :UInt32 = 1;

  model :group {
    word0 @0 :UInt64;
    word1 @1 :UInt64;
    word2 @2 :UInt64;
    word3 @3 :UInt64;
  }
  blockBytes @4 :UInt64;
  tableSlots @5 :UInt32;  # the table has room for this many records
  slots @6 :UInt32;  # fewer than that once the segment has been cut down to fit a smaller budget
}

struct SlotRecord {
  model :group {
    word0 @0 :UInt64;
    word1 @1 :UInt64;
    word2 @2 :UInt64;
    word3 @3 :UInt64;
  }
  blockBytes @4 :UInt64;

  key :group {
    word0 @5 :UInt64;
    word1 @6 :UInt64;
    word2 @7 :UInt64;
    word3 @8 :UInt64;
  }
  group @9 :Int32;
  parent @10 :UInt64;
  anchor @11 :UInt64;
  tenant @12 :UInt64;

  checksum @13 :UInt64;  # of the slot's bytes
  storedAt @14 :Int64;  # microseconds since 1970
  usedAt @15 :Int64;
}
